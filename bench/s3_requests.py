"""Times `run` on N and 10 N input files, with the input, work/ and the output on a loopback S3 server.

    python -m bench.s3_requests TEXTS... --files 900

The server delays each request by 30 ms. The driver and the workers have different access keys, by which their
requests are told apart. The targets: a time ratio of at most 11, and no serial driver request for each file.
"""

import argparse
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import orjson

from bench import made_text, measure
from tests.support.mock_s3 import BUCKET_URL, Request, serve_bucket

LATENCY_SECONDS = 0.03
DRIVER_KEY = "driver"
WORKER_KEY = "worker"
MAX_LISTED_PATTERNS = 12

_LOCK_KEY = "output/work/.lock"  # its heartbeat is in a background thread


def measure_run(documents: Iterator[str], file_count: int, documents_per_file: int) -> float:
    """Print the requests of a run on `file_count` files, and return the seconds that it took."""
    with serve_bucket(LATENCY_SECONDS) as server:
        for file_index in range(file_count):
            texts = itertools.islice(documents, documents_per_file)
            lines = [orjson.dumps({"text": text}) + b"\n" for text in texts]
            server.objects[f"input/{file_index:05}.jsonl"] = b"".join(lines)
        os.environ.update(
            AWS_ENDPOINT_URL=server.url,
            AWS_ENDPOINT_URL_S3=server.url,
            AWS_ACCESS_KEY_ID=DRIVER_KEY,
            AWS_SECRET_ACCESS_KEY="made-up",
            AWS_EC2_METADATA_DISABLED="true",
        )
        measurement = measure.measure_crawlmill(
            *("run", "--input", f"{BUCKET_URL}/input", "--out", f"{BUCKET_URL}/output"),
            *("--benchmark", f"sample={measure.SAMPLE_BENCHMARK}"),
            *("--set", "quality.rule=off"),
            *("--set", f"spark.config.spark.executorEnv.AWS_ACCESS_KEY_ID={WORKER_KEY}"),
        )
    requests = [request for request in server.requests if request.key != _LOCK_KEY]
    driver_requests = [request for request in requests if request.access_key == DRIVER_KEY]
    print(f"\n{file_count:,} files: {measurement.seconds:.1f} s, {len(driver_requests):,} driver requests")
    print_requests("Serial driver requests", [request for request in driver_requests if request.is_serial])
    print_requests("Worker requests", [request for request in requests if request.access_key == WORKER_KEY])
    return measurement.seconds


def print_requests(title: str, requests: Sequence[Request]) -> None:
    """Print the most frequent operations, with the hashes and numbers in their keys replaced by `*`."""
    counts = Counter(
        f"{request.operation} {re.sub(r'[0-9a-f]{24,}|[0-9]+', '*', request.key)}" for request in requests
    )
    print()
    measure.print_header(title, f"{len(requests):,}")
    for pattern, count in counts.most_common(MAX_LISTED_PATTERNS):
        measure.print_row([f"`{pattern}`", f"{count:,}"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("texts", type=Path, nargs="+", help="JSONL or Parquet files with `text`")
    parser.add_argument("--files", type=int, default=900, help="N, the file count of the smaller run")
    parser.add_argument("--documents-per-file", type=int, default=4)
    args = parser.parse_args()
    documents = made_text.generate_documents(made_text.read_texts(args.texts))
    small_seconds = measure_run(documents, args.files, args.documents_per_file)
    large_seconds = measure_run(documents, 10 * args.files, args.documents_per_file)
    print(f"\nTen times the files took {large_seconds / small_seconds:.1f} times as long (at most 11).")


if __name__ == "__main__":
    main()
