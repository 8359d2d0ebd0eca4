"""The sample logs of lm-evaluation-harness (`--log_samples`): one record per document and filter."""

import re
from collections.abc import Iterable

from contamination.benchmarks.fields import Record, get_field
from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.readers.records import read_records

LOG_FILE_NAME = re.compile(
    r"samples_(?P<task>.+?)(?P<timestamp>_\d{4}-\d\d-\d\dT[\d.:-]+)?\.jsonl?(?:\.\w+)?"
)


def is_log_record(record: Record) -> bool:
    return isinstance(record.get("doc"), dict) and isinstance(record.get("doc_id"), int)


def validate_log(records: list[Record], url: str) -> None:
    """Raise CrawlmillError unless every record of the file at `url` is a log record."""
    for record_number, record in enumerate(records, 1):
        if not is_log_record(record):
            raise CrawlmillError(
                f"record {record_number:,} of {filesystem.get_file_name(url)} lacks `doc` or `doc_id`.\n"
                "Pass the unmodified log of lm-evaluation-harness."
            )


def parse_task_name(url: str) -> str | None:
    """Return the task in a log's file name, or None for another file. The records do not name the task."""
    match = LOG_FILE_NAME.fullmatch(filesystem.get_file_name(url))
    return match["task"] if match else None


def read_split_sizes(log_urls: Iterable[str]) -> dict[str, int]:
    """Return the number of documents before --limit or --samples, for each log that has its results file."""
    split_sizes = {}
    for url in log_urls:
        match = LOG_FILE_NAME.fullmatch(filesystem.get_file_name(url))
        if not (match and match["timestamp"]) or filesystem.is_http_url(url):
            continue
        results_url = f"{url.rpartition('/')[0]}/results{match['timestamp']}.json"
        if filesystem.path_exists(results_url):
            results = next(read_records(results_url), {})
            if isinstance(size := get_field(results, f"n-samples.{match['task']}.original"), int):
                split_sizes[match["task"]] = size
    return split_sizes
