"""README.md in an output directory: a data set card whose header declares the splits to `datasets`.

Cards get published, so a card contains no local path and is identical for every repetition of a run.
"""

import dataclasses
import re
from collections.abc import Mapping

from corpus.io.filesystem import FileEntry
from corpus.manifest import MixManifest, RunManifest
from jobs.reporting.method import describe_method
from jobs.reporting.source_funnels import build_source_funnels, describe_kept_documents
from jobs.reporting.templating import render_template

CARD_FILE = "README.md"

_SPLITS_BY_PATH_PREFIX = {
    "documents/part-": "train",
    "shards/train-": "train",
    "shards/validation-": "validation",
}
_FILE_NUMBER_GLOB = "[0-9]" * 5 + "*"


@dataclasses.dataclass(frozen=True)
class _CardSplit:
    name: str
    path: str  # a glob
    rows: int = 0
    text_bytes: int = 0
    tokens: int = 0


def render_dataset_card(manifest: RunManifest) -> bytes:
    splits = _find_splits(manifest.files)
    if splits:
        configs = {"default": splits}
    else:  # `overlap` publishes no documents, so the rows are each benchmark's example statuses
        configs = {
            name: [_CardSplit("train", f"benchmarks/{name}/examples.parquet")] for name in manifest.benchmarks
        }
    return render_template(
        "dataset_card.md",
        manifest=manifest,
        splits=splits,
        configs=configs,
        method=describe_method(manifest),
        sources=build_source_funnels(manifest),
        describe_kept_documents=describe_kept_documents,
    ).encode()


def render_mix_card(manifest: MixManifest) -> bytes:
    return render_template("mix_card.md", mix=manifest).encode()


def _find_splits(files: Mapping[str, FileEntry]) -> list[_CardSplit]:
    """Return the splits that have rows, or else the first split: `datasets` refuses any empty split."""
    splits = []
    for prefix, name in _SPLITS_BY_PATH_PREFIX.items():
        entries = [entry for path, entry in files.items() if re.fullmatch(rf"{prefix}\d+\.parquet", path)]
        if entries:
            splits.append(
                _CardSplit(
                    name=name,
                    path=f"{prefix}{_FILE_NUMBER_GLOB}.parquet",
                    rows=sum(entry.get("rows", 0) for entry in entries),
                    text_bytes=sum(entry.get("text_bytes", 0) for entry in entries),
                    tokens=sum(entry.get("tokens", 0) for entry in entries),
                )
            )
    return [split for split in splits if split.rows] or splits[:1]
