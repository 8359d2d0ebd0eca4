import dataclasses

import pytest

from tests.contamination.benchmarks.test_loading import QUESTION, load_benchmark, write_records

OPTIONS = ["Mars", "Venus", "Earth"]
MC1_TARGETS = {"choices": ["Venus", "Mars"], "labels": [1, 0]}
MC2_TARGETS = {"choices": ["Venus", "Hesperus", "Earth"], "labels": [1, 1, 0]}
ONE_ANSWER = (("Venus",), ("Mars", "Earth"))
TWO_ANSWERS = (("Venus", "Hesperus"), ())


@pytest.mark.parametrize(
    ("name", "record", "expected"),
    [
        ("mmlu", {"choices": OPTIONS, "answer": 1}, ONE_ANSWER),
        ("mmlu", {"choices": OPTIONS, "answer": -1}, (tuple(OPTIONS), ())),
        ("hellaswag", {"ctx": "x", "endings": ["[step] Mars", "Venus", "Earth"], "label": 1}, ONE_ANSWER),
        ("nq_open", {"answer": ["Venus", "Hesperus"]}, TWO_ANSWERS),
        ("triviaqa", {"answer": {"value": "Venus", "aliases": ["Hesperus", "Venus"]}}, TWO_ANSWERS),
        ("squad", {"context": "x", "answers": {"text": []}}, ((), ())),
        ("boolq", {"passage": "x", "label": 1}, ((), ())),
        ("truthfulqa", {"mc1_targets": MC1_TARGETS, "mc2_targets": MC2_TARGETS},
         (("Venus", "Hesperus"), ("Mars", "Earth"))),
        ("truthfulqa", {"Best Answer": "Venus", "Incorrect Answers": "Mars; Earth"}, ONE_ANSWER),
        ("sciq", {"support": "", "correct_answer": "Venus", "distractor1": "Mars", "distractor3": "Earth"},
         ONE_ANSWER),
        ("math", {"problem": "x", "solution": r"\boxed{2^{3}}."}, ((r"\boxed{2^{3}}.", "2^{3}"), ())),
        ("quiz", {"answer": 243}, (("243",), ())),
        ("quiz", {"answers": [{"text": "Venus", "answer_start": 7}, {"text": "Hesperus"}]}, TWO_ANSWERS),
        ("quiz", {"options": OPTIONS, "answer": "b"}, ONE_ANSWER),
        ("quiz", {"options": OPTIONS, "correct_option": "Venus"}, ONE_ANSWER),
        ("quiz", {"A": "Mars", "B": "Venus", "C": "Earth", "answer": "B"}, ONE_ANSWER),
        ("quiz", {"choices": {"text": OPTIONS, "label": list("ABC")}, "answerKey": "B"}, ONE_ANSWER),
        ("quiz", {"choices": dict(zip("ABC", OPTIONS, strict=True)), "gold": "B"}, ONE_ANSWER),
        ("quiz", {"choices": ["Mars", "Earth", "Venus"], "label": 3}, ONE_ANSWER),
        ("quiz", {"choices": ["Venus", "Mars", "Earth"], "label": 0}, ONE_ANSWER),
        ("quiz", {"choices": OPTIONS, "label": 1}, (tuple(OPTIONS), ())),  # counted from 0 or from 1
        ("quiz", {"correct_answer": "Venus", "distractor1": "Mars", "distractor2": "Earth"}, ONE_ANSWER),
        ("quiz", {"context": "The second planet turns slowly.", "planet": "Venus"}, (("Venus",), ())),
    ],
)  # fmt: skip
def test_an_example_has_its_answers_and_wrong_options(tmp_path, name, record, expected):
    path = write_records(tmp_path / "rows.jsonl", [{"question": QUESTION} | record])
    (example,) = load_benchmark(name, path).examples
    assert (example.answers, example.wrong_options) == expected


def test_the_authors_webquestions_has_each_answer_separately(tmp_path):
    record = {"utterance": QUESTION, "targetValue": '(list (description "Venus (planet)") (description Eos))'}
    (example,) = load_benchmark("webqs", write_records(tmp_path / "rows.jsonl", [record])).examples
    assert {"Venus (planet)", "Eos"} <= set(example.answers)


def test_an_option_is_not_inferred_to_be_the_question(tmp_path):
    record = {"sentence": QUESTION, "option1": "Mars", "option2": "Earth", "option3": "Venus", "answer": "3"}
    (example,) = load_benchmark("quiz", write_records(tmp_path / "rows.jsonl", [record])).examples
    assert example.fields[example.question] == QUESTION
    assert (example.answers, example.wrong_options) == ONE_ANSWER


def test_options_outside_the_configured_fields_are_loaded(tmp_path):
    record = {"stem": QUESTION, "options": OPTIONS, "answer": "B"}
    (example,) = load_benchmark(
        "quiz", write_records(tmp_path / "q.jsonl", [record]), fields=["stem"]
    ).examples
    assert example.fields == (QUESTION,)
    assert (example.answers, example.wrong_options) == ONE_ANSWER


def test_the_cache_key_covers_the_examples_but_not_the_location(tmp_path):
    record = {"question": QUESTION, "choices": OPTIONS, "answer": 1}
    benchmark = load_benchmark("mmlu", write_records(tmp_path / "rows.jsonl", [record]))
    moved_benchmark = load_benchmark("mmlu", (tmp_path / "rows.jsonl").rename(tmp_path / "test.jsonl"))
    assert dataclasses.replace(benchmark, location="elsewhere").get_cache_key() == benchmark.get_cache_key()
    changed_benchmarks = [
        moved_benchmark,  # the file name is the subject, and so the task
        dataclasses.replace(benchmark, n=3),
        dataclasses.replace(
            benchmark, examples=[dataclasses.replace(benchmark.examples[0], wrong_options=())]
        ),
    ]
    assert benchmark.get_cache_key() not in {changed.get_cache_key() for changed in changed_benchmarks}
