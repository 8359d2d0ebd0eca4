"""The commands of docs/guides.md run on inputs of the shapes that it shows."""

import json
from pathlib import Path

from jobs.api import open_run
from jobs.sample.crawl import write_sample
from tests.support.doc_commands import run_section
from tests.support.mock_servers import serve_directory
from tests.support.runs import generate_prose, read_rows, write_jsonl

GUIDES = Path(__file__).resolve().parents[1] / "docs/guides.md"
QUESTION = generate_prose("question", 20)


def read_exported_records(directory):
    lines = [line for path in directory.glob("jsonl/*.jsonl") for line in path.read_text().splitlines()]
    return {record["id"]: record for record in map(json.loads, lines)}


def read_drop_reasons(directory):
    return {row["id"]: row["reason"] for row in read_rows(directory / "out", "dropped/*")}


def create_chat(chat_id, *contents):
    roles = ["system", "user", "assistant"]
    return {
        "id": chat_id,
        "messages": [
            {"role": role, "content": content} for role, content in zip(roles, contents, strict=True)
        ],
    }


def test_the_jsonl_guide(spark, tmp_path):
    texts = [generate_prose(1), generate_prose(2), f"{QUESTION} {generate_prose(3)}"]
    records = [{"id": f"a{number}", "body": text} for number, text in enumerate(texts, 1)]
    write_jsonl(tmp_path / "corpus/a.jsonl", records)
    write_jsonl(tmp_path / "quiz.jsonl", [{"question": QUESTION}])
    run_section(GUIDES, "Your own JSONL corpus", tmp_path)
    assert {row["id"] for row in read_rows(tmp_path / "out", "shards/*")} == {"a1", "a2", "a3#0"}
    indexes = [json.loads(path.read_text()) for path in tmp_path.glob("mds/*/index.json")]
    assert sum(shard["samples"] for index in indexes for shard in index["shards"]) == 3


def test_the_code_guide(spark, tmp_path):
    code = 'def connect():\r\n\treturn open_socket("93.184.216.34")\r\n'
    solution = f'def solve():\n    """{QUESTION}"""\n    # {generate_prose(1)}\n'
    write_jsonl(
        tmp_path / "code/files.jsonl", [{"id": "a", "content": code}, {"id": "b", "content": solution}]
    )
    write_jsonl(tmp_path / "problems.jsonl", [{"prompt": QUESTION}])
    run_section(GUIDES, "Code", tmp_path)
    assert [record["text"] for record in read_exported_records(tmp_path).values()] == [code]
    assert read_drop_reasons(tmp_path) == {"b": "match_in_text"}


def test_the_chat_guide(spark, tmp_path):
    chats = [
        create_chat("kept", "Be brief.", "Write to ann.lee@mail.org today.", "Done.\n\nAnything else?"),
        create_chat("leaked", "Be brief.", QUESTION, generate_prose(1)),
    ]
    instruction = {"id": "i1", "instruction": "Translate to French.", "input": "", "output": "chat"}
    chats[0]["messages"][1]["name"] = "bob@mail.org"
    write_jsonl(tmp_path / "chats.jsonl", chats)
    write_jsonl(tmp_path / "instructions.jsonl", [instruction])
    write_jsonl(tmp_path / "quiz.jsonl", [{"question": QUESTION}])
    run_section(GUIDES, "Chat data", tmp_path)
    records = read_exported_records(tmp_path)
    expected = create_chat("kept", "Be brief.", "Write to [MaskedEmail] today.", "Done.\n\nAnything else?")
    expected["messages"][1]["name"] = "[MaskedEmail]"
    assert records["kept"].items() >= (expected | {"metadata": {}}).items()
    assert records["i1"].items() >= instruction.items()
    assert read_drop_reasons(tmp_path) == {"leaked": "match_in_text"}


def test_the_recipe_comparison_guide(spark, tmp_path):
    crawl_directory, _ = write_sample(tmp_path / "sample")
    with serve_directory(tmp_path / "mirror") as mirror:
        warc_paths = sorted(crawl_directory.rglob("*.warc.gz"))
        mirror.add_crawl("CC-MAIN-2025-05", [path.read_bytes() for path in warc_paths])
    write_jsonl(tmp_path / "books/a.jsonl", [{"text": generate_prose(number)} for number in range(3)])
    write_jsonl(tmp_path / "quiz.jsonl", [{"question": QUESTION}])
    _, _, _, fraction_diff, model_diff, _, _ = run_section(GUIDES, "Compare recipes on a crawl", tmp_path)
    assert ["quality.fraction", "0.1", "0.3"] in map(str.split, fraction_diff.splitlines())
    assert ["quality.model", "dclm", "webtext"] in map(str.split, model_diff.splitlines())
    assert open_run(tmp_path / "mixed").manifest["sources"].keys() == {"crawl", "books"}
    assert (tmp_path / "megatron/train.idx").exists()
