"""dropped/ has no text that a kept document could not have."""

import numpy as np
import pytest

from contamination.ngrams.index import build_index
from corpus import schema
from corpus.artifacts import ArtifactStore
from corpus.io import parquet
from corpus.json_values import serialize_json
from corpus.readers.record_text import pop_text
from filters.identifier_masking import IdentifierMasker
from filters.settings import MaskSettings
from jobs.stages.decontaminate import DecontaminateStage
from jobs.stages.dropped_rows import DroppedRowBuilder
from jobs.store.partitions import ROWS
from jobs.update.redaction import _redact_matches
from jobs.update.stored_run import PublishedTable
from tests.support.decontamination import DEFAULT_SETTINGS, make_phrase, make_quiz

QUESTION = make_phrase("q", 5)
ANSWER = make_phrase("a", 4)


@pytest.fixture
def screen(tmp_path):
    benchmarks = [make_quiz([(QUESTION, ANSWER, make_phrase("w", 4))])]
    artifacts = ArtifactStore(str(tmp_path))
    index = artifacts.add_bytes(build_index(benchmarks, DEFAULT_SETTINGS))
    artifacts.flush()
    return DecontaminateStage(benchmarks, index, DEFAULT_SETTINGS, MaskSettings()).create_text_screen()


def build_records():
    """Only the first record has the example, whose answer precedes its question."""
    records = [
        {"answer": answer, "context": make_phrase("c", 50), "question": QUESTION}
        for answer in (ANSWER, "unknown")
    ]
    texts = [pop_text(record, list(record)) for record in records]
    metadata = list(map(serialize_json, records))
    return schema.build_batch(
        ROWS, 2, id="a", origin="a:0", text=texts, metadata=metadata, stage="filter", reason="quality"
    )


def test_an_example_in_separate_fields_is_redacted(screen):
    records = build_records()
    assert screen(records).tolist() == [0]
    rows = DroppedRowBuilder(True, {}, IdentifierMasker(MaskSettings()), [screen]).build_rows(
        records, np.ones(2, bool)
    )
    assert rows["text"].is_null().to_pylist() == [True, False]


def test_an_update_redacts_it_although_dropped_rows_have_no_layout(screen, tmp_path):
    rows = DroppedRowBuilder(True, {}, IdentifierMasker(MaskSettings()), []).build_rows(
        build_records(), np.ones(2, bool)
    )
    url = str(tmp_path / "stored.parquet")
    table = PublishedTable.from_entry(
        "part.parquet", url, parquet.write_batches(url, rows.schema, [rows], True)
    )
    assert list(_redact_matches(screen, table, str(tmp_path))) == ["part.parquet"]
    assert parquet.read_file(str(tmp_path / "part.parquet"))["text"].is_null().to_pylist() == [True, False]
