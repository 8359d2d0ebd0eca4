"""Builds benchmarks and documents, and runs the contamination package on them without Spark."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from contamination.benchmarks.examples import Benchmark, Example
from contamination.ngrams.index import NgramIndex, build_index
from contamination.ngrams.match_counts import merge_match_counts
from contamination.ngrams.scan import count_matches
from contamination.removal.spans import find_frequent_ngrams, remove_matches
from contamination.settings import DecontaminationSettings
from contamination.splits.writer import write_benchmark_splits
from corpus import schema
from tests.support.manifests import write_manifest

DEFAULT_SETTINGS = DecontaminationSettings()


def make_benchmark(examples, name="quiz", n=13, question=0, characters=False, known=False, tasks=None):
    """Return a Benchmark. Each of `examples` is one field's text, or a sequence of field texts."""
    field_tuples = [(example,) if isinstance(example, str) else tuple(example) for example in examples]
    return Benchmark(
        name=name,
        examples=[
            Example(fields, question, {"fields": list(fields)}, tasks[index] if tasks else name, index)
            for index, fields in enumerate(field_tuples)
        ],
        n=n,
        characters=characters,
        known=known,
        field_names=("question",),
        guessed_fields=False,
        location="quiz.jsonl",
        revision=None,
        sha256="0" * 64,
        lm_eval_tasks=("{subject}" if tasks else name,),
    )


def make_quiz(questions, name="quiz", n=13):
    """Return a Benchmark. Each of `questions` is a question, its answer and then its wrong options."""
    benchmark = make_benchmark([texts[:2] for texts in questions], name, n, known=True)
    examples = [
        dataclasses.replace(example, answers=tuple(texts[1:2]), wrong_options=tuple(texts[2:]))
        for example, texts in zip(benchmark.examples, questions, strict=True)
    ]
    return dataclasses.replace(benchmark, examples=examples)


def make_phrase(prefix, word_count):
    """Return distinct words: "a0 a1 a2" for the prefix "a"."""
    return " ".join(f"{prefix}{index}" for index in range(word_count))


def make_document_batch(texts, first_number=0, **columns):
    """Return documents with the IDs d0, d1, ..., numbered from `first_number`."""
    numbers = range(first_number, first_number + len(texts))
    return schema.build_batch(
        schema.DOCUMENTS,
        len(texts),
        id=[f"d{number}" for number in numbers],
        origin=[f"file:{number:07}" for number in numbers],
        text=texts,
        **{"url": [f"https://example.org/{number}" for number in numbers]} | columns,
    )


def load_index(directory, benchmarks, settings=DEFAULT_SETTINGS):
    path = directory / "index.arrow"
    path.unlink(missing_ok=True)  # an earlier index may still be memory-mapped
    path.write_bytes(build_index(benchmarks, settings))
    return NgramIndex(str(path))


def skip_masking(texts):
    return texts


@dataclasses.dataclass
class DecontaminationRun:
    benchmarks: list[Benchmark]
    index: NgramIndex
    counts_before: pa.RecordBatch
    counts_after: pa.RecordBatch
    frequent_ngrams: np.ndarray
    outcomes: list[list[str] | str]  # by document: its kept segments, or its drop reason
    cuts: list[dict]

    @property
    def kept_texts(self):
        return [text for outcome in self.outcomes if isinstance(outcome, list) for text in outcome]

    def write_splits(self, directory):
        return write_benchmark_splits(
            str(directory), self.benchmarks, self.index, self.counts_before, self.counts_after, skip_masking
        )


def run_decontamination(
    directory, benchmarks, texts, settings=DEFAULT_SETTINGS, mask_texts=skip_masking, **columns
):
    """Scan and cut `texts`, as `crawlmill decontaminate` does."""
    index = load_index(directory, benchmarks, settings)
    documents = make_document_batch(texts, **columns)
    counts_before, matched_rows = count_matches(index, documents, mask_texts)
    frequent_ngrams = find_frequent_ngrams(index, counts_before, settings)
    removal = remove_matches(index, frequent_ngrams, documents.take(matched_rows), settings, mask_texts)
    outcomes = [[text] for text in texts]
    for segment in removal.segments.to_pylist():
        row = matched_rows[segment["row"]]
        text = texts[row].encode()[segment["start"] : segment["end"]].decode()
        outcomes[row] = [*outcomes[row][: segment["segment"]], text]
    for row, drop_reason in zip(matched_rows, removal.drop_reasons.to_pylist(), strict=True):
        if drop_reason:
            outcomes[row] = drop_reason
    cuts = removal.cuts.to_pylist()
    return DecontaminationRun(
        benchmarks, index, counts_before, removal.match_counts, frequent_ngrams, outcomes, cuts
    )


def run_audit(
    directory, benchmarks, texts, settings=DEFAULT_SETTINGS, first_number=0, mask_texts=skip_masking
):
    """Write the splits for uncut `texts`, as `crawlmill overlap` does. Return the SplitsResult."""
    directory.mkdir(exist_ok=True)
    index = load_index(directory, benchmarks, settings)
    scan_result = count_matches(index, make_document_batch(texts, first_number), mask_texts)
    match_counts = merge_match_counts([scan_result.match_counts])
    return write_benchmark_splits(str(directory), benchmarks, index, match_counts, match_counts, mask_texts)


def write_finished_run(directory, benchmarks, texts, first_number=0):
    """Write the splits and a manifest. Return `directory` as a string."""
    result = run_audit(directory, benchmarks, texts, first_number=first_number)
    summaries = {name: summary.model_dump() for name, summary in result.benchmarks.items()}
    write_manifest(directory, benchmarks=summaries, files=result.files)
    return str(directory)


def read_example_statuses(directory, name="quiz"):
    return pq.read_table(directory / "benchmarks" / name / "examples.parquet").to_pylist()
