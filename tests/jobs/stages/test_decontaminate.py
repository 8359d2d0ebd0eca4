from jobs import api
from tests.support.runs import generate_prose, read_rows, write_jsonl

QUESTION = "Which metal is a liquid?"
ANSWER = "Mercury, at room temperature"


def test_no_published_column_contains_a_copy(spark, tmp_path):
    benchmark = write_jsonl(tmp_path / "test.jsonl", [{"question": QUESTION, "answer": ANSWER}])
    addresses = " ".join(f"first.last{number}@mail.uni-ulm.de" for number in range(10))
    messages = [{"role": "user", "content": f"Hello!\n{QUESTION}"}, {"role": "assistant", "content": ANSWER}]
    documents = [
        {"id": "kept", "text": generate_prose(0), "topic": QUESTION},
        {"id": "text", "text": f"{generate_prose(1)} {QUESTION} Answer: {ANSWER}"},
        {"id": "masked", "text": f"{generate_prose(2)} {QUESTION} {addresses} {ANSWER}"},
        {"id": "metadata", "text": generate_prose(3), "messages": messages},
    ]
    manifest = api.run(
        tmp_path / "out",
        write_jsonl(tmp_path / "in.jsonl", documents),
        command="decontaminate",
        benchmarks=f"mine={benchmark}",
        settings={"decontaminate.action": "drop"},
        spark=spark,
    )
    assert manifest["benchmarks"]["mine"]["removed"] == 1
    assert [row["id"] for row in read_rows(tmp_path / "out", "documents/*")] == ["kept"]
    assert {row["id"]: row["reason"] for row in read_rows(tmp_path / "out", "dropped/*")} == {
        "text": "match_in_text",
        "masked": "match_in_text",
        "metadata": "match_in_column",
    }
