"""A benchmark's statistics and warnings, for the manifest and benchmarks/summary.csv."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Self

from contamination.benchmarks import catalogue
from contamination.benchmarks.examples import Benchmark
from contamination.ngrams.hash_table import PREFIX_LENGTH
from contamination.splits.files import SAMPLES_FILE, TOO_SHORT_FILE, is_in_clean_split
from contamination.splits.status import ExampleStatus
from corpus.manifest import BenchmarkSummary

SUMMARY_COLUMNS = (
    "n",
    "total",
    "dirty",
    "clean",
    "clean_share",
    "removed",
    "too_short",
    "eight_gram_share",
    "checkable",
)
TOO_SHORT_WARNING_PERCENT = 10
MATCHER_VERSION = 2  # increased when the matcher detects copies that it used to miss
_FORMULA_PREFIXES = ("=", "+", "-", "@")  # spreadsheets evaluate a cell that starts with one


@dataclass(frozen=True)
class BenchmarkIdentity:
    """The fields of BenchmarkSummary that do not depend on the corpus."""

    n: int
    unit: str
    fields: list[str]
    guessed_fields: bool
    location: str
    revision: str | None
    sha256: str
    lm_eval_tasks: list[str]
    matcher_version: int
    has_published_text: bool

    @classmethod
    def from_benchmark(cls, benchmark: Benchmark) -> Self:
        return cls(
            n=benchmark.n,
            unit="characters" if benchmark.characters else "words",
            fields=list(benchmark.field_names),
            guessed_fields=benchmark.guessed_fields,
            location=benchmark.location,
            revision=benchmark.revision,
            sha256=benchmark.sha256,
            lm_eval_tasks=list(benchmark.lm_eval_tasks),
            matcher_version=MATCHER_VERSION,
            has_published_text=benchmark.has_published_text,
        )

    @classmethod
    def from_summary(cls, summary: BenchmarkSummary) -> Self:
        return cls(**{field.name: getattr(summary, field.name) for field in fields(cls)})


def group_clean_doc_ids(rows: Iterable[ExampleStatus]) -> dict[str, list[int]]:
    """Return the sorted doc_ids whose examples are all in the clean split, for every task."""
    all_ids = defaultdict(set)
    excluded_ids = defaultdict(set)
    for row in rows:
        all_ids[row["task"]].add(row["doc_id"])
        if not is_in_clean_split(row["status"]):
            excluded_ids[row["task"]].add(row["doc_id"])
    return {task: sorted(doc_ids - excluded_ids[task]) for task, doc_ids in all_ids.items()}


def summarize_benchmark(
    name: str, identity: BenchmarkIdentity, rows: list[ExampleStatus]
) -> BenchmarkSummary:
    """Return the example counts and notes. A fraction that cannot be measured is None."""
    status_counts = Counter(row["status"] for row in rows)
    total = len(rows)
    clean_count = status_counts["clean"] + status_counts["removed"]
    is_checkable = status_counts["too_short"] < total
    eight_gram_count = sum(max(0, row["length"] - PREFIX_LENGTH + 1) for row in rows)
    matched_eight_gram_count = sum(len(row["eight_grams"]) for row in rows)
    summary = BenchmarkSummary(
        **asdict(identity),
        total=total,
        dirty=status_counts["dirty"],
        clean=clean_count,
        clean_share=clean_count / total if is_checkable else None,
        removed=status_counts["removed"],
        too_short=status_counts["too_short"],
        eight_gram_share=matched_eight_gram_count / eight_gram_count if eight_gram_count else None,
        checkable=is_checkable,
        notes=[],
    )
    dirty_tasks = [task for task, doc_ids in group_clean_doc_ids(rows).items() if not doc_ids]
    return summary.model_copy(update={"notes": _list_notes(name, summary, dirty_tasks)})


def _list_notes(name: str, summary: BenchmarkSummary, dirty_tasks: list[str]) -> list[str]:
    """Return the warnings for the user. `dirty_tasks` are the tasks that have no clean example."""
    notes = []
    if summary.matcher_version < MATCHER_VERSION:
        notes.append(
            f"{name} was checked by an older crawlmill, which missed some copies: `clean` is no guarantee. "
            "Run `crawlmill decontaminate` on the documents again."
        )
    if not summary.checkable:
        notes.append(f"{name} is not checkable: all {summary.total:,} examples are too short to match.")
    elif 100 * summary.too_short > TOO_SHORT_WARNING_PERCENT * summary.total:
        notes.append(
            f"{name}: {summary.too_short:,} of {summary.total:,} examples are too short to match. "
            f"They are in {TOO_SHORT_FILE}, and not in the clean split."
        )
    if summary.total and not summary.clean:
        notes.append(f"{name}: the clean split is empty, so there is no {SAMPLES_FILE}.")
    elif not summary.lm_eval_tasks:
        if catalogue.find_spec(name):
            notes.append(
                f"{name}: there is no {SAMPLES_FILE}, as the copy is not known to be the whole scored split "
                f"in lm-evaluation-harness's order. If it is, set benchmarks.{name}.whole_split=true."
            )
    elif dirty_tasks:
        notes.append(
            f"{name}: no example is clean in {', '.join(dirty_tasks)}. Omit that from "
            f"lm-evaluation-harness's --tasks, which otherwise stops with an error under {SAMPLES_FILE}."
        )
    if summary.guessed_fields:
        notes.append(
            f"{name}: no fields were named, so these were read: {', '.join(summary.fields)}. "
            f"Set benchmarks.{name}.fields to choose."
        )
    return notes


def format_summary_csv(summaries: Mapping[str, BenchmarkSummary]) -> str:
    """Return summary.csv, with one row per benchmark."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["benchmark", *SUMMARY_COLUMNS])
    for name, summary in summaries.items():
        escaped_name = f"'{name}" if name.lstrip().startswith(_FORMULA_PREFIXES) else name
        writer.writerow([escaped_name, *(getattr(summary, column) for column in SUMMARY_COLUMNS)])
    return text.getvalue()
