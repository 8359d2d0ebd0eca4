import pyarrow as pa
import pytest
import turbohtml
import xxhash
from hypothesis import given
from hypothesis import strategies as st

from corpus.extraction.text import extract_text
from dedup.paragraphs import find_paragraphs, remove_paragraphs
from tests.support.reference_paragraphs import list_remaining_lines
from tests.support.runs import generate_prose

SENTENCE = "Subscribe to our newsletter (it is free) for weekly updates."
LINES = st.sampled_from(["", " ", "\r", "Ab", "Äbc", "Äbc \r", "日本語の文", "😀 Long line"])
TEXTS = st.lists(LINES, max_size=8).map("\n".join)


def list_paragraphs(text, min_length=10):
    paragraphs = find_paragraphs(pa.array([text]), min_length).to_pylist()
    return [text[paragraph["start"] : paragraph["end"]] for paragraph in paragraphs]


@given(st.lists(TEXTS, max_size=5), st.integers(1, 6))
def test_paragraphs_are_the_lines_of_the_minimum_length(texts, min_length):
    expected = []
    for row, text in enumerate(texts):
        start = 0
        for line in text.split("\n"):
            if len(line.rstrip()) >= min_length:
                digest = xxhash.xxh3_128_digest(line.rstrip().encode())
                expected.append({"row": row, "start": start, "end": start + len(line), "digest": digest})
            start += len(line) + 1
    sliced_texts = pa.array(["An earlier\nrow", *texts])[1:]
    assert find_paragraphs(sliced_texts, min_length).to_pylist() == expected


@given(TEXTS, st.randoms())
def test_removal_keeps_every_other_line(text, rng):
    paragraphs = find_paragraphs(pa.array([text]), 1).to_pylist()
    spans = [(paragraph["start"], paragraph["end"]) for paragraph in paragraphs if rng.random() < 0.5]
    result = remove_paragraphs(text, spans)
    assert list_remaining_lines(result, []) == list_remaining_lines(text, spans)
    assert result == "" or result.strip()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\nX\nb", "a\nb"),
        ("a\n\nX\n\nX\n\n  b\n", "a\n\n  b\n"),
        ("a\nX\n\nb", "a\n\nb"),
        ("a\n\nX\nb", "a\n\nb"),
        ("X\n\na\n\n\nb\n\nX\n", "a\n\n\nb"),
        ("\nX\n \nX", ""),
    ],
)
def test_removal_neither_joins_blocks_nor_adds_blank_lines(text, expected):
    spans = [(index, index + 1) for index, character in enumerate(text) if character == "X"]
    assert remove_paragraphs(text, spans) == expected


@pytest.mark.parametrize(
    "block",
    [
        f"```text\n{SENTENCE}\n~~~\n{SENTENCE}\n```",
        f"````\n```\n{SENTENCE}\n```\n{SENTENCE}\n````\r",
        f"1. ~~~ quoted\n{SENTENCE}\n~~~ not the end\n{SENTENCE}\n   ~~~~",
        f"def main(arguments):\n    {SENTENCE}\n\t{SENTENCE}",
        "from sklearn.linear import Ridge",
        "message = 'Nothing was found.'",
        "Get-Item report -Force",
        "int total = count + 1; // Adds one.",
        "$ make\nBuilding the first target",
        f"Name | Meaning\nLetter | {SENTENCE}\n| {SENTENCE} |\nLetter\t{SENTENCE}",
    ],
)
def test_code_and_table_rows_are_not_paragraphs(block):
    assert list_paragraphs(f"{SENTENCE}\n{block}\n{SENTENCE}") == [SENTENCE, SENTENCE]


@pytest.mark.parametrize(
    "line",
    [
        "Copyright 2024 Example Ltd, all rights reserved",
        "- Water is H_2O, and 1 + 1 = 2.[3]",
        "See https://example.org/privacy?lang=en for our policy.",
        "```inline``` code does not open a fence.",
        "　　本网站使用缓存来改善您的体验。",
    ],
)
def test_prose_is_a_paragraph(line):
    assert list_paragraphs(f"{line}\n{SENTENCE}") == [line, SENTENCE]


def test_code_affects_only_its_own_text():
    texts = pa.array([f"```\n{SENTENCE}\nx = 1", "A line without a full stop", "y = 2\n```", SENTENCE])
    assert find_paragraphs(texts, 10)["row"].to_pylist() == [1, 3]


@pytest.mark.parametrize("extractor", ["fast", "trafilatura"])
def test_extracted_code_and_tables_are_not_paragraphs(extractor):
    prose = [generate_prose(seed, 60) for seed in range(3)]
    page = f"""<html><body><article><p>{prose[0]}</p>
        <pre>import collections\nfor name in names:\n    print(name)</pre><p>{prose[1]}</p>
        <table><tr><th>Name</th><th>Meaning</th></tr><tr><td>Letter</td><td>{SENTENCE}</td></tr></table>
        <p>{prose[2]}</p></article></body></html>"""
    text = extract_text(turbohtml.parse(page), extractor)
    assert "import collections" in text
    assert SENTENCE in text
    assert list_paragraphs(text) == prose
