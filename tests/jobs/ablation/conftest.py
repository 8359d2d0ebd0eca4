import contextlib
import io

import pyarrow as pa
import pytest

from corpus import schema
from corpus.io import parquet
from jobs.cli.main import app
from tests.support.manifests import write_manifest


@pytest.fixture(scope="session")
def run_command():
    """Runs a command in this process, and returns its standard output."""

    def run_arguments(*arguments):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            app(list(map(str, arguments)), standalone_mode=False)
        return output.getvalue()

    return run_arguments


@pytest.fixture(scope="session")
def write_run():
    """Writes a finished run from rows. A row with a `reason` is dropped, and a word counts as a token."""

    def write_rows(directory, rows, file_count=1, has_tokens=True):
        rows = [{"source": "crawl", "stage": "filter"} | row for row in rows]
        kept = [row | {"input_ids": [0] * len(row["text"].split())} for row in rows if "reason" not in row]
        dropped = [row for row in rows if "reason" in row]
        prefix, kept_schema = (
            ("shards/train", schema.SHARDS) if has_tokens else ("documents/part", schema.DOCUMENTS)
        )
        tables = {
            f"{prefix}-{index:05}.parquet": (kept_schema, kept[index::file_count])
            for index in range(file_count)
        }
        tables["dropped/part-00000.parquet"] = (schema.DROPPED, dropped)
        files = {}
        for path, (table_schema, table_rows) in tables.items():
            with parquet.open_writer(f"{directory}/{path}", table_schema, published=True) as writer:
                for start in range(0, len(table_rows), 7):
                    writer.write(pa.RecordBatch.from_pylist(table_rows[start : start + 7], table_schema))
                    writer.flush()
            files[path] = writer.get_entry()
        write_manifest(directory, files=files, **({} if has_tokens else {"tokenizer": None}))
        return directory

    return write_rows
