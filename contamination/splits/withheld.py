"""What is published in place of the text of a benchmark that must not be quoted."""

import re
import unicodedata
from collections.abc import Iterable
from typing import TypedDict

import xxhash

from contamination.benchmarks.examples import Example
from contamination.splits.status import Evidence, ExampleStatus


class WithheldRecord(TypedDict):
    """A line of a split. The hash lets `compare-scores` verify a logged document."""

    index: int
    task: str
    doc_id: int
    question_hash: str  # of the question's longest line, after `normalize_text`
    question_length: int  # of that text, in characters


def normalize_text(text: str) -> str:
    """Return the case-folded letters and digits of `text`."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def build_withheld_record(index: int, example: Example) -> WithheldRecord:
    line = max(map(normalize_text, example.fields[example.question or 0].splitlines()), key=len, default="")
    return WithheldRecord(
        index=index,
        task=example.task,
        doc_id=example.doc_id,
        question_hash=_hash_text(line),
        question_length=len(line),
    )


def contains_question(normalized_text: str, record: WithheldRecord) -> bool:
    length = record["question_length"]
    windows = (normalized_text[start : start + length] for start in range(len(normalized_text) - length + 1))
    return record["question_hash"] in map(_hash_text, windows)


def remove_quotations(statuses: Iterable[ExampleStatus]) -> None:
    """Empty the matched words and the evidence's excerpts in place. Offsets and documents remain."""
    for row in statuses:
        for match in row["matches"]:
            match["words"] = ""
        for evidence in row["evidence"]:
            evidence.update({"excerpt": "", "start": 0, "end": 0})


def trim_excerpts(entries: Iterable[Evidence]) -> None:
    """Reduce each excerpt to its match, in place. The context could quote an adjacent, withheld example."""
    for evidence in entries:
        match = evidence["excerpt"][evidence["start"] : evidence["end"]]
        evidence.update({"excerpt": match, "start": 0, "end": len(match)})


def _hash_text(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode())
