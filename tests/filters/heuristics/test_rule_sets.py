import random
import tomllib
from pathlib import Path

import pyarrow as pa
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus.errors import CrawlmillError
from filters.heuristics.rule_filter import RuleFilter, check_languages
from filters.heuristics.rule_sets import apply_rules, measure_rules
from filters.heuristics.settings import RuleSettings

RULE_SETS = ["gopher_repetition", "gopher_quality", "c4", "fineweb"]
FINEWEB_RECIPE = Path(__file__).parents[3] / "jobs/planning/recipes/fineweb.toml"
FINEWEB_SETTINGS = RuleSettings(**tomllib.loads(FINEWEB_RECIPE.read_text())["rules"])


def generate_words(count, seed=0, length=6):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("abcdefghijklmnop", k=length)) for _ in range(count))


def generate_lines(count=10, prefix="", suffix=".", separator="\n"):
    """Return a text that, with the default arguments, passes every rule."""
    return separator.join(
        f"{prefix}the {generate_words(6, seed)} and {generate_words(6, -seed - 1000)}{suffix}"
        for seed in range(count)
    )


def generate_top_ngram_text(size, gap):
    """Return a text in which one n-gram recurs after every `gap` other words."""
    return " ".join(f"{generate_words(size)} {generate_words(gap, seed)}" for seed in range(1, 20))


def generate_repeated_ngram_text(size, padding):
    """Return ten n-grams that each occur twice, followed by `padding` other words."""
    ngrams = [generate_words(size, seed) for seed in range(10)]
    repeats = " ".join(f"{ngram} x{index} {ngram} y{index}" for index, ngram in enumerate(ngrams))
    return f"{repeats} {generate_words(padding, 99)}"


def filter_text(text, rule_sets, **settings):
    """Return the drop reason and output text of `text`, in a batch between two documents that are kept."""
    batch = pa.array([generate_lines(), text, generate_lines()])
    reasons, texts = apply_rules(batch, RuleSettings(use=rule_sets, **settings))
    assert reasons[0].as_py() is reasons[2].as_py() is None
    return reasons[1].as_py(), texts[1].as_py()


def list_reasons(texts, settings):
    reasons, _ = apply_rules(pa.array(texts, pa.string()), settings)
    return reasons.to_pylist()


VIOLATING_TEXTS = {
    "gopher_quality": {
        "gopher_too_few_words": "the and " + generate_words(47),
        "gopher_too_many_words": "the and " * 50_001,
        "gopher_short_words": generate_words(60, length=2),
        "gopher_long_words": generate_words(60, length=11),
        "gopher_hash_signs": generate_lines(prefix="## "),
        "gopher_ellipses": generate_lines(prefix="so... so… "),
        "gopher_bullet_lines": generate_lines(prefix=" • "),
        "gopher_ellipsis_lines": generate_lines(suffix="... "),
        "gopher_few_letters": generate_lines(prefix="1990 1991 1992 1993 "),
        "gopher_stop_words": "the the the " + generate_words(60),
    },
    "gopher_repetition": {
        "gopher_repeated_paragraphs": generate_lines(4, separator="\n\n") + "\n\nMore" * 4,
        "gopher_repeated_paragraph_characters": (
            generate_lines(4, separator="\n\n") + f"\n\n{generate_words(60, 99)}" * 2
        ),
        "gopher_repeated_lines": generate_lines(4) + "\nMore" * 4,
        "gopher_repeated_line_characters": generate_lines(4) + f"\n{generate_words(60, 99)}" * 2,
        "gopher_top_2_gram": generate_top_ngram_text(2, gap=5),
        "gopher_top_3_gram": generate_top_ngram_text(3, gap=11),
        "gopher_top_4_gram": generate_top_ngram_text(4, gap=18),
        "gopher_repeated_5_grams": generate_repeated_ngram_text(5, padding=100),
        "gopher_repeated_6_grams": generate_repeated_ngram_text(6, padding=210),
        "gopher_repeated_7_grams": generate_repeated_ngram_text(7, padding=290),
        "gopher_repeated_8_grams": generate_repeated_ngram_text(8, padding=370),
        "gopher_repeated_9_grams": generate_repeated_ngram_text(9, padding=480),
        "gopher_repeated_10_grams": generate_repeated_ngram_text(10, padding=600),
    },
    "c4": {
        "c4_lorem_ipsum": generate_lines() + "\nIt says Lorem Ipsum on this line.",
        "c4_curly_bracket": generate_lines() + "\nThis line has a { in it.",
        "c4_too_few_sentences": generate_lines(2),
    },
    "fineweb": {
        "fineweb_unpunctuated_lines": generate_lines(suffix=""),
        "fineweb_short_lines": "\n".join(f"{generate_words(4, seed)}." for seed in range(9)),
        "fineweb_repeated_lines": generate_lines(5) + "\n" + generate_lines(1),
        "fineweb_list": "\n".join(f"{generate_words(2, seed, length=20)}." for seed in range(9)),
    },
}
RULES = [(rule_set, reason) for rule_set, texts in VIOLATING_TEXTS.items() for reason in texts]


@pytest.mark.parametrize(("rule_set", "reason"), RULES)
def test_each_rule_reports_its_reason_and_leaves_the_dropped_text_unchanged(rule_set, reason):
    text = VIOLATING_TEXTS[rule_set][reason]
    assert filter_text(text, [rule_set]) == (reason, text)


def test_filter_declares_exactly_the_reasons_of_its_rules():
    assert set(RuleFilter.drop_reasons) == {"empty", *(reason for _, reason in RULES)}


def test_document_exactly_at_a_threshold_is_kept():
    assert filter_text("the and " + generate_words(48), ["gopher_quality"])[0] is None
    assert filter_text(generate_lines(6) + "\nMore" * 4, ["gopher_repetition"])[0] is None


@pytest.mark.parametrize("rule_set", RULE_SETS)
def test_blank_lines_and_crlf_do_not_change_the_decision(rule_set):
    assert filter_text(generate_lines(separator="\r\n \r\n\r\n"), [rule_set])[0] is None


def test_c4_removes_notices_fragments_and_citation_marks():
    unpunctuated_line = "This line has no stop at its end"
    lines = [
        "Home About Contact",
        "  The river rises in the hills.[12]  ",
        "Please enable JavaScript { to see this page.",
        "By reading on you accept our Privacy Policy.",
        unpunctuated_line,
        "This line trails off at its end...",
        f"This line has a {'w' * 1001} word.",
        "She said, “It floods[citation needed] every spring.”",
        "Nobody has ever built a bridge there!",
    ]
    expected = "The river rises in the hills.\nShe said, “It floods every spring.”\n" + lines[-1]
    assert filter_text("\n".join(lines), ["c4"]) == (None, expected)
    assert unpunctuated_line in filter_text("\n".join(lines), ["c4"], c4={"final_punctuation": False})[1]


def test_c4_counts_sentences_inside_a_line():
    assert filter_text("It rained all day. We stayed in. Nobody minded.", ["c4"])[0] is None
    assert filter_text("It rained 2.5 cm, i.e. a lot. Nobody minded.", ["c4"])[0] == "c4_too_few_sentences"


def test_fineweb_rules_apply_to_the_output_of_c4():
    text = "\n".join(f"Menu {index}" for index in range(40)) + "\n" + generate_lines()
    assert filter_text(text, ["fineweb"])[0] == "fineweb_short_lines"
    assert filter_text(text, ["fineweb", "c4"]) == (None, generate_lines())


def test_only_c4_modifies_text():
    text = generate_lines() + "\nMenu"
    assert filter_text(text, ["gopher_repetition", "gopher_quality", "fineweb"]) == (None, text)
    assert filter_text(text, RULE_SETS) == (None, generate_lines())


@pytest.mark.parametrize("split_punctuation", [False, True])
@pytest.mark.parametrize("rule_set", RULE_SETS)
def test_empty_single_word_and_large_documents_get_a_decision(rule_set, split_punctuation):
    texts = [None, "", " \n ", "word", "a" * 5_000_000, "a\n" * 500_000, "." * 1_000_000]
    reasons = list_reasons(texts, RuleSettings(use=[rule_set], split_punctuation=split_punctuation))
    assert reasons[:3] == ["empty"] * 3
    assert reasons[5].startswith(rule_set.partition("_")[0])
    assert len(reasons) == len(texts)


@given(st.lists(st.text("ab1.#…é語😀 \u00a0\r\n", max_size=60), max_size=5))
def test_result_does_not_depend_on_the_batch(texts):
    texts = [generate_lines(), *texts, generate_lines(3) + "\nMenu"]
    sliced_batch = pa.array(["skipped", *texts], pa.large_string())[1:]
    for rule_set in RULE_SETS:
        settings = RuleSettings(use=[rule_set], c4={"min_line_words": 0, "min_sentences": 1})
        batch_reasons, batch_texts = apply_rules(sliced_batch, settings)
        for row, text in enumerate(texts):
            single_reasons, single_texts = apply_rules(pa.array([text]), settings)
            assert batch_reasons[row].as_py() == single_reasons[0].as_py()
            assert batch_texts[row].as_py() == single_texts[0].as_py()


def test_fineweb_recipe_keeps_prose_and_accepts_empty_batches():
    assert list_reasons([generate_lines(), "Hello"], FINEWEB_SETTINGS) == [None, "gopher_too_few_words"]
    assert list_reasons([""], FINEWEB_SETTINGS) == ["empty"]
    assert list_reasons([], FINEWEB_SETTINGS) == []
    assert list_reasons([""], RuleSettings()) == [None]


@pytest.mark.parametrize("languages", [[], ["de"], ["en", "fr"]])
def test_english_stop_words_are_rejected_for_other_languages(languages):
    with pytest.raises(CrawlmillError, match=r"rules\.gopher_quality\.stop_words"):
        check_languages(FINEWEB_SETTINGS, languages)
    for overrides in ({"min_stop_words": 0}, {"stop_words": ["der", "für"]}):
        check_languages(RuleSettings(use=RULE_SETS, gopher_quality=overrides), languages)
    check_languages(FINEWEB_SETTINGS, ["en"])


def test_a_language_that_cannot_be_split_into_words_is_rejected():
    with pytest.raises(CrawlmillError, match="cannot split bo"):
        check_languages(RuleSettings(use=["c4"]), ["bo"])
    check_languages(RuleSettings(), ["bo"])
    check_languages(RuleSettings(use=["c4"]), ["zh", "ja", "th"])


def test_custom_stop_words_replace_the_english_ones():
    settings = RuleSettings(use=["gopher_quality"], gopher_quality={"stop_words": ["der", "für"]})
    texts = [f"der für {generate_words(60)}", generate_lines()]
    assert list_reasons(texts, settings) == [None, "gopher_stop_words"]


@pytest.mark.parametrize(
    "overrides", [{"stop_words": ["der"]}, {"max_words": 9}, {"stop_words": ["a b", "c"]}]
)
def test_unsatisfiable_settings_are_rejected(overrides):
    with pytest.raises(pydantic.ValidationError):
        RuleSettings(gopher_quality=overrides)


def test_a_ratio_per_word_is_null_for_a_text_without_words():
    attributes = measure_rules(pa.array([" \n \n", "One\ntwo"]), RuleSettings(annotate=["fineweb"]))
    assert attributes["newlines_per_word"].to_pylist() == [None, 0.5]
