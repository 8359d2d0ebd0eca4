"""Measures how `dedup.paragraphs` tells code from prose, and the CPU time of finding paragraphs.

python bench/paragraphs.py DATA_DIRECTORY
"""

import gzip
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import orjson
import pyarrow as pa
import pyarrow.parquet as pq
import turbohtml

from corpus.extraction.normalization.rules import normalize_document
from dedup.paragraphs import find_paragraphs
from dedup.settings import DedupSettings


def iter_preformatted_texts(data_directory: Path) -> Iterator[str]:
    for path in sorted(data_directory.glob("pages*/*.parquet")):
        for batch in pq.ParquetFile(path).iter_batches(100, columns=["html"]):
            for html in batch["html"].cast(pa.binary()).to_pylist():
                if b"<pre" in html:
                    document = turbohtml.parse(html.decode(errors="replace"))
                    normalize_document(document)
                    yield from (element.text for element in document.select("pre"))


def print_measurement(label: str, texts: list[str]) -> None:
    min_length = DedupSettings().min_paragraph_length
    line_count = sum(len(line.rstrip()) >= min_length for text in texts for line in text.split("\n"))
    array = pa.array(texts)
    start_time = time.process_time()
    paragraph_count = len(find_paragraphs(array, min_length))
    megabytes_per_second = array.nbytes / 1e6 / (time.process_time() - start_time)
    print(
        f"{label}: {paragraph_count:,} of {line_count:,} lines, {megabytes_per_second:.0f} MB a core-second"
    )


def main() -> None:
    data_directory = Path(sys.argv[1])
    print_measurement("<pre>", list(iter_preformatted_texts(data_directory)))
    with gzip.open(data_directory / "quality/fineweb.jsonl.gz") as file:
        print_measurement("FineWeb", [orjson.loads(line)["text"] for line in file])


if __name__ == "__main__":
    main()
