"""A loaded benchmark, independent of the format of its source files."""

import dataclasses
import hashlib
from dataclasses import dataclass

from contamination.benchmarks.fields import Record


@dataclass(frozen=True, slots=True)
class Example:
    """One scored question."""

    fields: tuple[str, ...]  # texts in order: passage, question, correct answer; without prompt words
    question: int | None  # the index of the question in `fields`
    record: Record  # the source record, as written to clean.jsonl or dirty.jsonl
    task: str  # with doc_id, the example's key in lm-evaluation-harness
    doc_id: int
    answers: tuple[str, ...] = ()  # each accepted answer; every option if the correct one is unknown
    wrong_options: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Benchmark:
    name: str
    examples: list[Example]
    n: int  # an example is dirty if the corpus contains one of its n-grams of this size
    characters: bool  # n-grams consist of characters instead of words
    known: bool  # the benchmark is in the catalogue
    field_names: tuple[str, ...]
    guessed_fields: bool  # the fields were inferred, so the run's summary lists them
    location: str  # a path or a redacted URL
    revision: str | None  # the commit of a download
    sha256: str  # of the concatenated source files
    # The task templates for lm_eval_samples.json; empty unless this is known to be the whole scored split.
    lm_eval_tasks: tuple[str, ...] = ()
    has_published_text: bool = True  # False if no published file may quote the examples

    def get_cache_key(self) -> str:
        """Return a hash of everything except `location`, so that moving the files keeps the checkpoints."""
        digest = hashlib.sha256(repr(dataclasses.replace(self, examples=[], location="")).encode())
        for example in self.examples:
            digest.update(repr(example).encode())
        return digest.hexdigest()
