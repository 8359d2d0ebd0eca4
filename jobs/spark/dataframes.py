"""Converts between a user's Spark DataFrames and Parquet files.

Python tasks read and write the files, as everywhere in crawlmill, so an object store needs no jars.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import CrawlmillError
from corpus.io import parquet
from corpus.readers.splits import InputFile
from jobs.spark.errors import translate_job_error
from jobs.spark.session import ignore_pandas_warning

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession
    from pyspark.sql.types import DataType

FILE_BYTES = 64 << 20  # of rows, in each stored file

_STORED_FILES = pa.schema([("file_index", pa.int32()), ("size", pa.int64()), ("sha256", pa.string())])
_STORED_FILES_DDL = "file_index int, size long, sha256 string"
_JSON_OPTIONS = {"timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX"}


def store_dataframe(frame: DataFrame, directory: str, log_url: str) -> list[InputFile]:
    """Write the rows of `frame` as Parquet files in `directory`. A file's version is its checksum.

    Rows are assigned to files and sorted by a hash of their values, so their origins do not depend on how
    `frame` is partitioned or ordered.
    """
    from pyspark.sql import functions

    ignore_pandas_warning()
    if frame.isStreaming:
        raise CrawlmillError("The DataFrame is a stream. Pass a static DataFrame, as foreachBatch gives.")
    if repeated_names := [name for name in frame.columns if frame.columns.count(name) > 1]:
        raise CrawlmillError(
            f"The DataFrame has two columns named {repeated_names[0]!r}. Rename or drop one."
        )
    rows = _add_digests(frame)
    try:
        [[total_bytes]] = rows.select(functions.sum("size")).collect()
        file_count = math.ceil((total_bytes or 1) / FILE_BYTES)
        stored_files = (
            rows.drop("size")
            .withColumn("file_index", functions.expr(f"int(pmod(xxhash64(digest), {file_count}))"))
            .repartitionById(file_count, functions.col("file_index"))
            .sortWithinPartitions("file_index", "digest")
            .mapInArrow(functools.partial(_write_files, directory), _STORED_FILES_DDL)
            .collect()
        )
    except Exception as error:
        raise translate_job_error(error, "Reading the DataFrame", log_url) from error
    if not stored_files:
        raise CrawlmillError("The DataFrame has no rows. Pass one with at least one document.")
    return [
        InputFile(f"{directory}/{_get_file_name(index)}", _get_file_name(index), size, sha256, "parquet")
        for index, size, sha256 in sorted(stored_files)
    ]


def _add_digests(frame: DataFrame) -> DataFrame:
    """Return each row of `frame` as the struct `row`, with its `digest` and its approximate `size` in bytes.

    In a struct, no name can collide with ours, and mapInArrow does not take a dot in one for a path.
    """
    from pyspark.sql import functions, types

    renamed = frame.toDF(*(f"column_{index}" for index in range(len(frame.columns))))
    values = []
    size = functions.lit(0).cast("long")
    for field in renamed.schema:
        column = renamed[field.name]
        # JSON can represent any type, but escaping the text took 40% of the time.
        if isinstance(field.dataType, types.StringType):
            values.append(functions.xxhash64(column.cast("binary")).alias(field.name))
            size += functions.coalesce(functions.octet_length(column), functions.lit(0))
        else:
            values.append(column)
    row_json = functions.to_json(functions.struct(*values), _JSON_OPTIONS)
    original_columns = [
        _convert_variants(renamed[index], field.dataType).alias(field.name)
        for index, field in enumerate(frame.schema)
    ]
    return renamed.select(
        functions.struct(*original_columns).alias("row"),
        functions.md5(row_json).alias("digest"),
        (size + functions.octet_length(row_json)).alias("size"),
    )


def _convert_variants(column: Column, data_type: DataType) -> Column:
    """Return `column` as JSON text if it has a VARIANT, whose binary form cannot be masked or searched."""
    from pyspark.sql import functions, types

    if isinstance(data_type, types.VariantType):
        return column.cast("string")
    return functions.to_json(column, _JSON_OPTIONS) if _contains_variant(data_type) else column


def _contains_variant(data_type: DataType) -> bool:
    from pyspark.sql import types

    match data_type:
        case types.StructType():
            return any(_contains_variant(field.dataType) for field in data_type)
        case types.ArrayType():
            return _contains_variant(data_type.elementType)
        case types.MapType():
            return _contains_variant(data_type.valueType)
    return isinstance(data_type, types.VariantType)


def load_dataframe(
    spark: SparkSession,
    urls: Sequence[str],
    schema: pa.Schema,
    read_batches: Callable[[str], Iterator[pa.RecordBatch]],
) -> DataFrame:
    """Return a lazy DataFrame with a partition for each of `urls`, whose batches have `schema`."""
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

    ignore_pandas_warning()
    spark_schema = from_arrow_schema(schema)
    task = functools.partial(_read_files, urls, to_arrow_schema(spark_schema), read_batches)
    return spark.range(0, len(urls), 1, max(len(urls), 1)).mapInArrow(task, spark_schema)


def _get_file_name(file_index: int) -> str:
    return f"dataframe-{file_index:05}.parquet"


def _write_files(directory: str, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Write the batches of one partition, which are sorted by file index, and yield _STORED_FILES."""
    slices = (
        (index, pa.RecordBatch.from_struct_array(batch["row"]).filter(pc.equal(batch["file_index"], index)))
        for batch in batches
        for index in batch["file_index"].unique().to_pylist()
    )
    for file_index, group in itertools.groupby(slices, key=lambda pair: pair[0]):
        file_batches = (batch for _, batch in group)
        first_batch = next(file_batches)
        url = f"{directory}/{_get_file_name(file_index)}"
        all_batches = itertools.chain([first_batch], file_batches)
        entry = parquet.write_batches(url, first_batch.schema, all_batches, published=True)
        yield pa.record_batch([[file_index], [entry["bytes"]], [entry["sha256"]]], _STORED_FILES)


def _read_files(
    urls: Sequence[str],
    schema: pa.Schema,
    read_batches: Callable[[str], Iterator[pa.RecordBatch]],
    index_batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    for index_batch in index_batches:
        for index in index_batch["id"].to_pylist():
            for batch in read_batches(urls[index]):
                yield batch.select(schema.names).cast(schema)
