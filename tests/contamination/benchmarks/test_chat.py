import pytest

from tests.contamination.benchmarks.test_loading import load_benchmark, write_records

QUESTION = "Which planet of the solar system has the longest day?"
SYSTEM = {"role": "system", "content": "Reply with one word."}
USER = {"role": "user", "content": QUESTION}
ASSISTANT = {"role": "assistant", "content": "Venus"}
CONTENT_PARTS = [{"type": "image_url", "image_url": {"url": "a.png"}}, {"type": "text", "text": QUESTION}]


@pytest.mark.parametrize(
    ("record", "context"),
    [
        ({"messages": [SYSTEM, USER, ASSISTANT]}, ()),
        ({"input": [SYSTEM, USER], "ideal": "Venus"}, ()),
        ({"prompt": [USER], "completion": [ASSISTANT]}, ()),
        ({"messages": [USER | {"content": CONTENT_PARTS}, ASSISTANT]}, ()),
        ({"conversations": [{"from": "human", "value": QUESTION}, {"from": "gpt", "value": "Venus"}]}, ()),
        ({"messages": [USER | {"content": "Hello"}, ASSISTANT, USER, ASSISTANT]}, ("Hello\nVenus",)),
    ],
)
def test_the_last_user_turn_is_the_question(tmp_path, record, context):
    path = write_records(tmp_path / "quiz.jsonl", [record])
    benchmark = load_benchmark("quiz", path)
    [example] = benchmark.examples
    assert example.fields == (*context, QUESTION, "Venus")
    assert example.fields[example.question] == QUESTION
    assert example.answers == ("Venus",)
    assert example.record == record
    assert load_benchmark("quiz", path, fields=list(benchmark.field_names)).examples == [example]


def test_configured_fields_can_select_a_message(tmp_path):
    path = write_records(tmp_path / "quiz.jsonl", [{"messages": [SYSTEM, USER, ASSISTANT]}])
    [example] = load_benchmark("quiz", path, fields=["messages.1.content"]).examples
    assert example.fields == (QUESTION,)
