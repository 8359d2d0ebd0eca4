import dataclasses
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contamination.benchmarks.loading import load_benchmarks
from contamination.benchmarks.settings import BenchmarkSettings
from contamination.ngrams import postings
from contamination.settings import DecontaminationSettings
from tests.support.decontamination import (
    make_benchmark,
    make_phrase,
    make_quiz,
    read_example_statuses,
    run_decontamination,
)
from tests.support.planted_pages import LAYOUTS, make_page
from tests.support.reference_decontamination import ReferenceRemover, compute_expected_statuses

QUESTION = "Which metal is a liquid?"
ANSWER = "Mercury, at room temperature"
WRONG_OPTIONS = ["Cast iron", "Pure gold", "Tin"]
QUIZ = make_quiz([[QUESTION, ANSWER, *WRONG_OPTIONS]])
WINDOW = 30 + 9  # the options have 9 words


def get_statuses(directory, run, name="quiz"):
    run.write_splits(directory)
    return [row["status"] for row in read_example_statuses(directory, name)]


@pytest.mark.parametrize("page_count", [1, 11])
@pytest.mark.parametrize(
    ("text", "is_copy"),
    [
        (f"{QUESTION} Answer: {ANSWER}", True),
        (f"{QUESTION} (a) Pure gold (b) Tin", True),
        (f"{QUESTION} {make_phrase('gap', WINDOW - 4)} {ANSWER}", True),
        (f"{QUESTION} {make_phrase('gap', WINDOW - 3)} {ANSWER}", False),
        (f"{QUESTION} Pure gold, pure gold", False),
        (f"{QUESTION} Answer: Mercury", False),
        (f"{ANSWER}. {QUESTION}", False),
        (f"Which metal is liquid? {ANSWER}", False),
    ],
)
def test_a_question_followed_by_its_answer_or_two_options_is_cut(tmp_path, page_count, text, is_copy):
    pages = [make_page(text)] * page_count
    run = run_decontamination(tmp_path, [QUIZ], pages)
    assert get_statuses(tmp_path, run) == ["removed" if is_copy else "clean"]
    assert len(run.kept_texts) == (2 if is_copy else 1) * page_count
    assert [pages[0][cut["match_start"] : cut["match_end"]] for cut in run.cuts] == [text] * len(run.cuts)


def test_a_copy_has_at_least_eight_matched_words(tmp_path):
    benchmarks = [make_quiz([[QUESTION, "Mercury", "Lead", "Tin"]], n=8)]
    run = run_decontamination(tmp_path, benchmarks, [make_page(f"{QUESTION} A. Lead B. Mercury")])
    assert get_statuses(tmp_path, run) == ["too_short"]
    run = run_decontamination(tmp_path, benchmarks, [make_page(f"{QUESTION} A. Lead B. Mercury C. Tin")])
    assert get_statuses(tmp_path, run) == ["removed"]


def test_a_copy_is_reported_with_its_question_and_an_excerpt(tmp_path):
    text = f"{QUESTION} Answer: {ANSWER}"
    run_decontamination(tmp_path, [make_quiz([["other"]], "other"), QUIZ], [text]).write_splits(tmp_path)
    [row] = read_example_statuses(tmp_path)
    assert row["matches"] == [{"start": 0, "end": 5, "words": QUESTION[:-1]}]
    assert [evidence["excerpt"] for evidence in row["evidence"]] == [text]


@pytest.mark.parametrize(
    ("setting", "status"), [("cut_copies", "dirty"), ("cut_whole", "dirty"), ("match_questions", "clean")]
)
def test_the_papers_rules_keep_a_copy(tmp_path, setting, status):
    pages = [make_page(f"{QUESTION} Answer: {ANSWER}")]
    run = run_decontamination(tmp_path, [QUIZ], pages, DecontaminationSettings(**{setting: False}))
    assert run.kept_texts == pages
    assert get_statuses(tmp_path, run) == [status]


def test_short_fields_with_labels_between_them_are_cut(tmp_path):
    benchmark = make_benchmark([("Ann owns two cats", "Ann has pets", "true")], question=1)
    text = "Premise: Ann owns two cats. Hypothesis: Ann has pets. Label: true"
    assert run_decontamination(tmp_path, [benchmark], [text]).outcomes == ["nothing_left"]


def test_a_copy_below_min_whole_is_dirty_but_not_cut(tmp_path):
    run = run_decontamination(tmp_path, [make_quiz([["taefed", "defeat"]], n=2)], ["taefed? Answer: defeat"])
    assert run.cuts == []
    assert get_statuses(tmp_path, run) == ["dirty"]


@settings(max_examples=40)
@given(st.randoms(use_true_random=True), st.sampled_from([4, 8]))
def test_copies_equal_the_reference_implementation(tmp_path, generator, min_whole):
    def generate_text(max_word_count):
        return " ".join(generator.choices("abcdef", k=generator.randint(0, max_word_count)))

    questions = [generate_text(6) for _ in range(3)]
    examples = [[generator.choice(questions), *(generate_text(5) for _ in range(3))] for _ in range(8)]
    fragments = [*(text for example in examples for text in example), make_phrase("gap", 33)]
    texts = [" ".join(generator.choices(fragments, k=8)) for _ in range(6)]
    benchmarks = [make_quiz(examples, n=8)]
    removal_settings = DecontaminationSettings(margin=0, min_piece=0, max_pieces=99, min_whole=min_whole)
    run = run_decontamination(tmp_path, benchmarks, texts, removal_settings)
    reference = ReferenceRemover(benchmarks, texts, removal_settings)
    assert run.outcomes == list(map(reference.get_outcome, texts))
    expected = compute_expected_statuses(benchmarks, texts, run.kept_texts, removal_settings)
    assert get_statuses(tmp_path, run) == expected["quiz"]


@settings(max_examples=15)
@given(st.randoms(use_true_random=True))
def test_pruned_postings_give_the_cuts_of_the_reference_implementation(tmp_path, generator):
    prompts = [make_phrase(prefix, generator.randint(3, 12)) for prefix in "pq"]

    def generate_text(prefix):
        words = " ".join(generator.sample(prompts, generator.randint(0, 2))).split()
        return " ".join([*words, make_phrase(prefix, generator.randint(0, 20))])

    example_count = 6 * postings.MAX_POSTINGS
    examples = [(generate_text(f"a{index}x"), generate_text(f"b{index}x")) for index in range(example_count)]
    fragments = [generator.choice(examples)[generator.randint(0, 1)].split() for _ in range(12)]
    texts = [
        " ".join(words[generator.randint(0, 6) :][: generator.randint(3, 20)]) for words in fragments
    ] * 2
    benchmarks = [make_benchmark(examples)]
    removal_settings = DecontaminationSettings(
        gram=3, margin=0, min_piece=0, common_above=1, copy_share=0.9, match_questions=False
    )
    run = run_decontamination(tmp_path, benchmarks, texts, removal_settings)
    assert run.outcomes == list(map(ReferenceRemover(benchmarks, texts, removal_settings).get_outcome, texts))


def test_a_prompt_lists_few_examples_and_a_cut_names_the_copied_one(tmp_path):
    prompt = make_phrase("prompt", 30)
    questions = [f"{prompt} {make_phrase(f'q{index}x', 5)}" for index in range(1000)]
    run = run_decontamination(tmp_path, [make_benchmark(questions)], [questions[700]])
    assert [cut["example"] for cut in run.cuts] == [700]
    assert (run.index.postings.next_offsets >= 0).sum() < 30


@pytest.mark.parametrize("page_count", [1, 50])
def test_planted_examples_of_real_benchmarks_are_removed_or_too_short(tmp_path, data, page_count):
    """Uses a sample of the examples; bench/contamination_copies.py plants all of them."""
    names = ("arc_challenge", "copa", "nq_open", "openbookqa", "piqa", "truthfulqa")
    generator = random.Random(page_count)
    benchmarks = [
        dataclasses.replace(
            benchmark, examples=generator.sample(benchmark.examples, 100 if page_count == 1 else 12)
        )
        for benchmark in load_benchmarks(
            {name: BenchmarkSettings(path=str(data / "benchmarks" / name)) for name in names}
        )
    ]
    examples = [example for benchmark in benchmarks for example in benchmark.examples]
    pages = [make_page(generator.choice(LAYOUTS)(example)) for example in examples]
    run_decontamination(tmp_path, benchmarks, pages * page_count).write_splits(tmp_path)
    statuses = [row["status"] for name in names for row in read_example_statuses(tmp_path, name)]
    assert "clean" not in statuses
    assert statuses.count("removed") > 0.9 * len(statuses)
