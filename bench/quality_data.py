"""The data of the bundled quality models, split into training, validation and test documents."""

import dataclasses
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from corpus.readers.records import read_records
from corpus.readers.settings import InputSettings
from filters.language import detect_languages
from filters.pages import PageFilterConfig
from filters.quality import training_data

type Split = Literal["training", "validation", "test"]

SOURCE_FILES = {
    "WebText": "reference/webtext",
    "OpenWebText": "reference/openwebtext",
    "OpenWebText2": "reference/openwebtext2",
    "Wikipedia": "reference/wikipedia",
    "Books": "reference/books",
    "DCLM-baseline": "quality/dclm-baseline",
    "FineWeb": "quality/fineweb",
    "Crawl openings": "quality/crawl-openings",
}
COMMERCIAL_PAGE_TYPES = ["collection", "listing", "product", "service"]
_SPLIT_BY_REMAINDER: list[Split] = ["test"] * 2 + ["validation"] + ["training"] * 7
_WEBTEXT_TEST_STRIDE = 4


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Texts by source. Validation texts choose settings and calibrate scores; test texts only measure."""

    training: dict[str, list[str]]
    validation: dict[str, list[str]]
    test: dict[str, list[str]]


def read_texts(path: Path) -> list[str]:
    return [record["text"] for record in read_records(str(path))]


def write_texts(path: Path, texts: Iterable[str]) -> str:
    """Write `texts` as JSONL, and return the path."""
    with path.open("wb") as file:
        file.writelines(orjson.dumps({"text": text}) + b"\n" for text in texts)
    return str(path)


def assign_split(source: str, index: int, text: str, url: str | None) -> Split:
    """Return a document's split. All pages of a host, and all passages of a book, share one."""
    if source == "WebText" and index % _WEBTEXT_TEST_STRIDE == 0:
        return "test"
    group = url if source == "Books" else urlsplit(url or "").hostname
    split = _SPLIT_BY_REMAINDER[zlib.crc32((group or text).encode()) % len(_SPLIT_BY_REMAINDER)]
    return "validation" if source == "WebText" and split == "test" else split


def load_dataset(data_directory: Path) -> Dataset:
    dataset = Dataset({}, {}, {})
    seen_texts = set()
    records_by_source = {
        source: read_records(str(data_directory / f"{name}.jsonl.gz"))
        for source, name in SOURCE_FILES.items()
    }
    records_by_source["Commercial pages"] = _read_commercial_pages(data_directory)
    for source, records in records_by_source.items():
        for index, record in enumerate(records):
            text = record["text"]
            if text not in seen_texts:
                seen_texts.add(text)
                split = assign_split(source, index, text, record.get("url"))
                getattr(dataset, split).setdefault(source, []).append(text)
    dataset.training["Whole pages"] = _load_whole_pages(data_directory)
    return dataset


def _read_commercial_pages(data_directory: Path) -> Iterator[dict[str, str]]:
    """Yield the main text of shop and service pages. The other unfiltered samples all include menus."""
    pages = pq.read_table(
        data_directory / "pages/wcxb.parquet",
        columns=["url", "truth"],
        filters=[("page_type", "in", COMMERCIAL_PAGE_TYPES), ("language", "=", "en")],
    )
    yield from ({"url": page["url"], "text": page["truth"]} for page in pages.to_pylist() if page["truth"])


def _load_whole_pages(data_directory: Path) -> list[str]:
    """Return the English texts of the unfiltered whole-page samples."""
    wet_path = data_directory / "commoncrawl/CC-MAIN-2026-12.wet"
    input_settings = InputSettings(on_damaged="skip")  # the file is truncated inside a record
    batches = training_data.read_texts(
        [str(wet_path)], input_settings, PageFilterConfig("trafilatura"), seed=0, limit=10**6
    )
    wet_texts = [text for batch in batches for text in batch.to_pylist()]
    texts = pa.array(wet_texts + read_texts(data_directory / "crawl-text/raw-flat.jsonl.gz"))
    return texts.filter(pc.equal(detect_languages(texts), "en")).to_pylist()
