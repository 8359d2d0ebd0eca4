import random

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus.readers.records import read_records
from filters.heuristics.rule_sets import apply_rules
from filters.heuristics.settings import RuleSettings
from filters.heuristics.text_statistics import compute_text_statistics, get_lines, sum_by_document

RULE_SETS = ["gopher_repetition", "gopher_quality", "c4", "fineweb"]
# By language: the range of its letters, its full stop, and two stop words.
SCRIPTS = {
    "zh": (range(0x4E00, 0x5000), "。", ["的", "我们"]),
    "ja": (range(0x3042, 0x3094), "。", ["です", "から"]),
    "th": (range(0x0E01, 0x0E2F), " ", ["และ", "ของ"]),
}


def generate_sentence(language, seed, length=40):
    code_points, full_stop, stop_words = SCRIPTS[language]
    letters = "".join(map(chr, random.Random(seed).choices(code_points, k=length)))
    return f"{letters[:3]}{stop_words[seed % 2]}{letters[3:]}{full_stop}"


def get_reason(text, language, rule_sets=RULE_SETS, **settings):
    settings = RuleSettings(use=rule_sets, gopher_quality={"stop_words": SCRIPTS[language][2]}, **settings)
    return apply_rules(pa.array([text]), settings)[0][0].as_py()


@pytest.mark.parametrize("split_punctuation", [False, True])
@pytest.mark.parametrize("separator", ["", "\n"])
@pytest.mark.parametrize("language", SCRIPTS)
def test_prose_passes_every_rule(language, separator, split_punctuation):
    text = separator.join(generate_sentence(language, seed) for seed in range(10))
    assert get_reason(text, language, split_punctuation=split_punctuation) is None


@pytest.mark.parametrize("language", SCRIPTS)
def test_each_rule_set_drops_its_violations(language):
    sentences = [generate_sentence(language, seed) for seed in range(10)]
    menu = "\n".join(generate_sentence(language, seed, 5).rstrip("。") for seed in range(30))
    assert get_reason("".join(sentences * 2), language).startswith("gopher_repeated")
    assert get_reason(sentences[0][0] * 500, language) == "gopher_top_2_gram"
    assert get_reason(sentences[0], language, ["gopher_quality"]) == "gopher_too_few_words"
    other_text = "".join(generate_sentence("ja" if language == "zh" else "zh", seed) for seed in range(10))
    assert get_reason(other_text, language) == "gopher_stop_words"
    assert get_reason("".join(sentences[:2]), language, ["c4"]) == "c4_too_few_sentences"
    assert get_reason(menu, language, ["fineweb"]) == "fineweb_unpunctuated_lines"
    assert get_reason(menu.replace("\n", "。\n"), language, ["fineweb"]) == "fineweb_short_lines"


def test_only_documents_mostly_in_an_unspaced_script_are_split_into_characters():
    texts = [
        "The sign on the old gate, which nobody could read, said 北京 in red.",
        "他用 Python3 写，很快。",
        "น้ำดี",
    ]
    statistics = compute_text_statistics(pa.array(texts), split_punctuation=False)
    assert statistics.is_unspaced.tolist() == [False, True, True]
    assert statistics.word_lengths[14:20].tolist() == [1, 1, 7, 2, 1, 2]


@given(st.lists(st.text("a1.。語ก้½ \n", max_size=30), max_size=5), st.booleans())
def test_splitting_preserves_lines_and_characters(texts, split_punctuation):
    column = pa.array(["語語", *texts], pa.string())[1:]
    statistics = compute_text_statistics(column, split_punctuation)
    lines = [line.strip() for text in texts for line in text.split("\n") if line.strip()]
    assert get_lines(column, statistics).to_pylist() == lines
    assert statistics.line_lengths.tolist() == [len(line) for line in lines]
    word_characters = sum_by_document(statistics.word_lengths, statistics.word_offsets)
    assert word_characters.tolist() == [len("".join(text.split())) for text in texts]


def test_real_chinese_japanese_and_thai_pass_every_rule(data):
    records = read_records(str(data / "languages/udhr.jsonl.gz"))
    texts = [record["text"] for record in records if record["label"] in ("cmn", "jpn", "tha")]
    settings = RuleSettings(
        use=RULE_SETS, gopher_quality={"stop_words": ["的", "和", "の", "する", "และ", "ของ"]}
    )
    assert len(texts) >= 3
    assert apply_rules(pa.array(texts), settings)[0].null_count == len(texts)
