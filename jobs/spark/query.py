"""Passes the rows of a shuffle through Spark's own operators, as a typed DataFrame."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from corpus import schema
from jobs.spark import task

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# What `mapInArrow` takes.
type BatchFunction = Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]


@dataclasses.dataclass(frozen=True)
class Query:
    """DataFrame operators between two steps. They spill to disk, and appear in Spark's UI.

    `transform` receives the columns of `input_schema`, partitioned by `key_column`, and returns those of
    `output_schema`, of which the first is never null. Both DataFrames also have `destination`.
    No earlier step of the job may send a value to the driver.
    """

    input_schema: pa.Schema
    key_column: str
    transform: Callable[[DataFrame], DataFrame]
    output_schema: pa.Schema

    def apply_to_output(
        self, frame: DataFrame, send: BatchFunction, partition_count: int, destination_count: int
    ) -> DataFrame:
        """Return the transformed rows of the messages that `send` yields for `frame`."""
        from pyspark.sql.pandas.types import from_arrow_schema

        spark_schema = from_arrow_schema(self.input_schema.append(task.MESSAGES.field("destination")))
        rows = frame.mapInArrow(functools.partial(_unpack_messages, send), spark_schema)
        transformed = self.transform(rows.repartition(partition_count, self.key_column))
        # A row of nulls for each destination, since Spark gives an empty partition no index.
        placeholders = build_destinations(frame.sparkSession, destination_count, 1)
        return transformed.unionByName(placeholders, allowMissingColumns=True)

    def wrap_receiver(self, receive: BatchFunction) -> BatchFunction:
        """Return a function that takes one destination's rows, and passes them to `receive` as messages."""
        return functools.partial(_pack_rows, self.output_schema, receive)


def build_destinations(spark: SparkSession, destination_count: int, partition_count: int) -> DataFrame:
    """Return a row for each `destination`. SQL strings are avoided, because their parser is slow to load."""
    from pyspark.sql import functions, types

    destinations = functions.col("id").cast(types.IntegerType()).alias("destination")
    return spark.range(0, destination_count, 1, partition_count).select(destinations)


def _unpack_messages(send: BatchFunction, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for messages in send(batches):
        for destination, body in zip(messages["destination"], messages["body"], strict=True):
            rows = pa.ipc.open_stream(body.as_buffer()).read_next_batch()
            yield rows.append_column("destination", pa.repeat(destination, len(rows)))


def _pack_rows(
    row_schema: pa.Schema, receive: BatchFunction, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    def iter_messages() -> Iterator[task.Message]:
        for batch in filter(len, batches):
            rows = batch.filter(batch[row_schema.names[0]].is_valid())
            columns = {name: rows[name] for name in row_schema.names}
            yield batch["destination"][0].as_py(), schema.build_batch(row_schema, len(rows), **columns)

    return receive(task.encode_messages(iter_messages()))
