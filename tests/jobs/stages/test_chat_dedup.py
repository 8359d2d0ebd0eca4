"""A system prompt does not make two conversations duplicates, and different prompts keep them distinct."""

import pytest

from jobs import api
from tests.support.runs import generate_prose, read_rows, write_jsonl

LAYOUTS = {
    "openai": (
        "messages",
        lambda prompt, text: {
            "messages": [
                {"role": "system", "content": [{"type": "text", "text": prompt}]},
                {"role": "user", "content": text},
            ]
        },
    ),
    "sharegpt": (
        "conversations",
        lambda prompt, text: {
            "conversations": [{"from": "system", "value": prompt}, {"from": "human", "value": text}]
        },
    ),
    "fields": (
        ["system_prompt", "question"],
        lambda prompt, text: {"system_prompt": prompt, "question": text},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_conversations_with_the_same_prompt_and_similar_turns_are_duplicates(spark, tmp_path, layout):
    text_column, create_record = LAYOUTS[layout]
    prompt = f"{generate_prose('prompt', 400)}\n\nWrite to help@mail.org."
    long_text = generate_prose("long", 200)
    conversations = {
        "a-short": (prompt, generate_prose("first", 12)),
        "b-short": (prompt, generate_prose("second", 12)),
        "c-long": (prompt, long_text),
        "d-similar": (prompt, f"{long_text} Thanks."),
        "e-other-prompt": (generate_prose("other prompt", 400), long_text),
    }
    records = [{"id": name, **create_record(*parts)} for name, parts in conversations.items()]
    options = {"settings": {"sources.chats.text_column": text_column}, "spark": spark}
    run = tmp_path / "run"
    api.run(run, sources={"chats": write_jsonl(tmp_path / "chats.jsonl", records)}, **options)
    assert [(row["id"], row["duplicate_of"]) for row in read_rows(run, "dropped/*")] == [
        ("d-similar", "c-long")
    ]

    new_records = [
        {"id": "new", **create_record(prompt, generate_prose("third", 12))},
        {"id": "similar", **create_record(prompt, f"{long_text} Goodbye.")},
    ]
    sources = {"chats": write_jsonl(tmp_path / "new.jsonl", new_records)}
    api.run(tmp_path / "next", sources=sources, command="dedup", against=run, **options)
    assert [row["id"] for row in read_rows(tmp_path / "next", "documents/*")] == ["new"]
