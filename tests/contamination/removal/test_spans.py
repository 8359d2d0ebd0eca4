import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from contamination.settings import DecontaminationSettings
from tests.support.decontamination import (
    make_benchmark,
    make_phrase,
    make_quiz,
    read_example_statuses,
    run_decontamination,
)
from tests.support.reference_decontamination import ReferenceRemover, compute_expected_statuses

QUESTION = (
    "Janet's ducks lay 16 eggs per day, and she eats three for breakfast every morning before she bakes."
)
ANSWER = "She sells 16 - 3 = 13 duck eggs a day, so she makes 13 * 2 = $26 at the farmers' market. #### 26"
SHORT_QUESTION = "who sang the first song ever played on radio"
BOILERPLATE = "all rights reserved this material may not be published broadcast rewritten or redistributed"
KOREAN = (
    "대한민국의 수도는 어디이며 그 도시가 수도가 된 것은 언제부터인지 역사적 배경과 함께 자세히 설명하시오"
)
CHINESE = "中华人民共和国的首都是哪一座城市，请说明理由"
PREFIX = "Ünïcödé 😀 déjà vu, 中文. " * 20
SUFFIX = " Ещё текст — naïve café 😀." * 20
FULL_WIDTH_OFFSET = 0xFEE0  # from an ASCII character to its full-width form

SETTINGS_STRATEGY = st.builds(
    DecontaminationSettings,
    action=st.sampled_from(["cut", "cut", "cut", "drop"]),
    gram=st.sampled_from([3, 8, 9, 13]),
    margin=st.integers(0, 12),
    min_piece=st.integers(0, 15),
    max_pieces=st.integers(1, 4),
    count_short_pieces=st.booleans(),
    common_above=st.integers(1, 3),
    cut_copies=st.booleans(),
    copy_share=st.sampled_from([0.5, 0.3, 1.0]),
    cut_whole=st.booleans(),
    match_questions=st.booleans(),
    min_whole=st.sampled_from([2, 5, 8]),
)


@st.composite
def generate_scenario(draw, vocabulary):
    """Return three benchmarks whose examples share fields, and texts composed from fragments of them."""
    random = draw(st.randoms(use_true_random=True))
    fields = [random.choices(vocabulary, k=random.choice([0, 3, 8, 10, 14, 25])) for _ in range(5)]
    examples = [random.choices(fields, k=random.randint(1, 3)) for _ in range(4)]
    fragments = [*fields, *(random.choices(vocabulary, k=random.randint(1, 30)) for _ in range(5))]
    for example in examples:
        words = [word for field in example for word in field]
        fragments.append(words[random.randint(0, len(words) // 2) :][: random.randint(5, 30)])
    texts = []
    for _ in range(6):
        words = [word for fragment in random.choices(fragments, k=random.randint(0, 6)) for word in fragment]
        texts.append("".join(word + random.choice([" ", " ", "—", ",\n"]) for word in words))
    example_texts = [[" ".join(field) for field in example] for example in examples]
    benchmarks = [
        make_benchmark(example_texts[:2], "first", n=random.choice([2, 8, 10, 13, 16]), known=True),
        make_benchmark(example_texts[2:], "second", known=True),
        make_quiz([[" ".join(text) for text in random.choices(fields, k=4)] for _ in range(2)], "third"),
    ]
    return benchmarks, texts


def convert_to_full_width(text):
    return "".join(
        chr(ord(character) + FULL_WIDTH_OFFSET) if "!" <= character <= "~" else "\u3000" for character in text
    )


def make_pages(text, page_count):
    return [f"{PREFIX}{text}{SUFFIX} page {number}" for number in range(page_count)]


@settings(max_examples=60)
@given(generate_scenario(["a", "B", "é", "ж", "中"]), SETTINGS_STRATEGY)
def test_removal_equals_the_reference_implementation(tmp_path, scenario, removal_settings):
    benchmarks, texts = scenario
    run = run_decontamination(tmp_path, benchmarks, texts, removal_settings)
    reference = ReferenceRemover(benchmarks, texts, removal_settings)
    assert run.outcomes == [reference.get_outcome(text) for text in texts]
    for row, (text, outcome) in enumerate(zip(texts, run.outcomes, strict=True)):
        cuts = [cut for cut in run.cuts if cut["id"] == f"d{row}"]
        assert all(cut["document_dropped"] == isinstance(outcome, str) for cut in cuts)
        if outcome not in ("too_many_pieces", "match_in_text"):
            removed_offsets = {offset for cut in cuts for offset in range(cut["start"], cut["end"])}
            remaining = [character for offset, character in enumerate(text) if offset not in removed_offsets]
            assert "".join(remaining) == ("" if outcome == "nothing_left" else "".join(outcome))


@settings(max_examples=40)
@given(generate_scenario(["a", "aa", "aaa"]), SETTINGS_STRATEGY)
def test_kept_text_has_only_exempt_matches_and_determines_the_statuses(tmp_path, scenario, removal_settings):
    benchmarks, texts = scenario
    run = run_decontamination(tmp_path, benchmarks, texts, removal_settings)
    reference = ReferenceRemover(benchmarks, texts, removal_settings)
    assert [reference.find_matches(text) for text in run.kept_texts] == [[]] * len(run.kept_texts)
    run.write_splits(tmp_path)
    expected_by_name = compute_expected_statuses(benchmarks, texts, run.kept_texts, removal_settings)
    for name, expected in expected_by_name.items():
        rows = read_example_statuses(tmp_path, name)
        assert [row["status"] for row in rows] == expected
        assert [bool(row["evidence"]) for row in rows] == [
            status in ("dirty", "removed") for status in expected
        ]


@pytest.mark.parametrize(
    ("example", "copy", "by_character"),
    [
        (QUESTION, QUESTION.upper()[:-1], False),
        (QUESTION, QUESTION.replace("'", "’").replace("three", "“three”")[:-1], False),
        (QUESTION, QUESTION.replace(" per ", " — per - ")[:-1], False),
        (QUESTION, QUESTION.replace(" ", "\r\n")[:-1], False),
        (QUESTION, QUESTION.replace(" ", "\u00a0")[:-1], False),
        (QUESTION, convert_to_full_width(QUESTION)[:-1], False),
        (KOREAN, KOREAN, False),
        (KOREAN, KOREAN.replace(" ", ""), True),
        (CHINESE, CHINESE.replace("，", ", "), False),
    ],
)
def test_a_reformatted_copy_is_cut_at_the_exact_offsets(tmp_path, example, copy, by_character):
    benchmark = make_benchmark([make_phrase("x", 20), example], characters=by_character)
    texts = [PREFIX + copy + SUFFIX, copy + SUFFIX, PREFIX + copy, copy]
    run = run_decontamination(tmp_path, [benchmark], texts)
    assert run.outcomes == [[PREFIX[:-200], SUFFIX[200:]], [SUFFIX[200:]], [PREFIX[:-200]], "nothing_left"]
    match_start = len(PREFIX)
    match_end = len(PREFIX + copy)
    assert run.cuts[0] == {
        "id": "d0",
        "origin": "file:0000000",
        "reason": "match",
        "start": match_start - 200,
        "end": match_end + 200,
        "match_start": match_start,
        "match_end": match_end,
        "benchmark": "quiz",
        "example": 1,
        "document_dropped": False,
    }
    assert len(run.counts_after) == 0


def test_a_copy_in_the_middle_of_a_large_document_is_cut(tmp_path):
    prefix = PREFIX * 6000
    suffix = SUFFIX * 2000
    assert len((prefix + suffix).encode()) > 5_000_000
    run = run_decontamination(tmp_path, [make_benchmark([QUESTION])], [prefix + QUESTION[:-1] + suffix])
    assert run.outcomes == [[prefix[:-200], suffix[200:]]]


def test_a_question_on_fifty_pages_is_cut_from_all_unless_cut_copies_is_false(tmp_path):
    texts = make_pages(QUESTION, 50)
    benchmarks = [make_benchmark([(QUESTION, ANSWER)])]
    assert all(len(segments) == 2 for segments in run_decontamination(tmp_path, benchmarks, texts).outcomes)
    paper_settings = DecontaminationSettings(cut_copies=False)
    assert run_decontamination(tmp_path, benchmarks, texts, paper_settings).kept_texts == texts


@pytest.mark.parametrize(("page_count", "segment_count"), [(1, 2), (10, 20), (11, 11)])
def test_a_short_question_is_cut_unless_it_is_frequent(tmp_path, page_count, segment_count):
    benchmarks = [make_benchmark([(SHORT_QUESTION, "a famous tenor from the city of Naples")])]
    texts = make_pages(f"{SHORT_QUESTION}? Answer: a tenor", page_count)
    assert len(run_decontamination(tmp_path, benchmarks, texts).kept_texts) == segment_count


@pytest.mark.parametrize("setting", ["match_questions", "cut_whole"])
def test_a_short_question_is_kept_under_the_papers_rules(tmp_path, setting):
    benchmarks = [make_benchmark([(SHORT_QUESTION, "a famous tenor from the city of Naples")])]
    texts = make_pages(SHORT_QUESTION, 1)
    paper_settings = DecontaminationSettings(**{setting: False})
    assert run_decontamination(tmp_path, benchmarks, texts, paper_settings).kept_texts == texts


def test_boilerplate_on_fifty_pages_is_kept_even_beside_a_copied_question(tmp_path):
    benchmarks = [make_benchmark([f"{make_phrase('news', 40)} {BOILERPLATE}", QUESTION])]
    texts = make_pages(BOILERPLATE, 50)
    assert run_decontamination(tmp_path, benchmarks, texts).kept_texts == texts
    run = run_decontamination(tmp_path, benchmarks, [QUESTION + text for text in texts])
    assert [BOILERPLATE in text for text in run.kept_texts] == [True] * 50
    assert {cut["example"] for cut in run.cuts} == {1}


def test_a_cut_is_attributed_to_the_copied_example_among_those_that_share_a_passage(tmp_path):
    examples = [(make_phrase("passage", 30), make_phrase(f"q{number}x", 15)) for number in range(3)]
    benchmarks = [make_benchmark([QUESTION], "other"), make_benchmark(examples, question=1)]
    run = run_decontamination(tmp_path, benchmarks, make_pages(" ".join(examples[1]), 1))
    assert [(cut["benchmark"], cut["example"]) for cut in run.cuts] == [("quiz", 1)]


def test_a_document_with_more_than_ten_segments_is_dropped_even_if_some_are_short(tmp_path):
    benchmarks = [make_benchmark([QUESTION])]
    long_text = " z" * 400 + " "
    short_text = " z" * 220 + " "
    texts = [
        QUESTION.join([long_text] * 10),
        QUESTION.join([long_text] * 11),
        QUESTION.join([long_text] * 10 + [" z" * 110]),
        QUESTION.join([long_text, short_text, long_text]),
    ]
    run = run_decontamination(tmp_path, benchmarks, texts)
    segment_counts = [outcome if isinstance(outcome, str) else len(outcome) for outcome in run.outcomes]
    assert segment_counts == [10, "too_many_pieces", "too_many_pieces", 2]
    assert [cut["reason"] for cut in run.cuts if cut["id"] == "d3"] == ["match", "short_piece", "match"]
    run = run_decontamination(tmp_path, benchmarks, texts, DecontaminationSettings(count_short_pieces=False))
    assert len(run.outcomes[2]) == 10


def test_a_match_that_a_truncated_word_creates_is_also_cut(tmp_path):
    other_example = make_phrase("w", 13)
    text = QUESTION[:-1] + " " * 197 + "pre" + other_example + SUFFIX
    run = run_decontamination(tmp_path, [make_benchmark([QUESTION, other_example])], [text])
    assert run.outcomes == [[SUFFIX[200:]]]
    assert [cut["example"] for cut in run.cuts] == [0, 1]


def test_a_chain_of_truncated_words_takes_few_rounds(tmp_path):
    example = make_phrase("w", 13)
    text = example + (" " * 197 + "pre" + example) * 2000
    run = run_decontamination(tmp_path, [make_benchmark([example])], [text])
    assert len(run.cuts) < 30
    assert not any(f" {example}" in f" {segment}" for segment in run.kept_texts)


def test_evidence_after_cutting_has_the_ids_of_segments_and_unchanged_documents(tmp_path):
    nine_gram = make_phrase("n", 9)
    texts = [f"{PREFIX}{QUESTION}{SUFFIX} {nine_gram}", nine_gram]
    run = run_decontamination(tmp_path, [make_benchmark([QUESTION, make_phrase("n", 20)], n=9)], texts)
    all_evidence = run.counts_after["evidence"].flatten().to_pylist()
    assert [evidence["id"] for evidence in all_evidence] == ["d0#1", "d1"]
