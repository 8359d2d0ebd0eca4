"""SQL expressions over the columns of one row, evaluated by DuckDB on Arrow batches."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import duckdb
import orjson
import pyarrow as pa

from corpus.errors import CrawlmillError

_DUCKDB_CONFIG: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "threads": 1,
}
# By name and parameter count. An operator such as `+` is listed as unstable only for time zone operands.
_UNSTABLE_FUNCTIONS_QUERY = """
    select function_name, len(parameters) as arity from duckdb_functions() where function_name <> 'error'
    group by all having bool_and(stability <> 'CONSISTENT') or (function_name = 'age' and arity = 1)
"""
_MAX_DETAIL_LENGTH = 300


@dataclasses.dataclass(frozen=True)
class RowExpression:
    """An expression whose value depends only on its row, so neither on the batch nor on the attempt."""

    label: str  # the option or setting, for error messages
    sql: str
    result_type: str  # the SQL type that values are cast to
    columns: tuple[str, ...]  # those that it reads

    @classmethod
    def from_sql(
        cls, label: str, sql: str, result_type: str, schema: pa.Schema, listed_columns: Sequence[str] = ()
    ) -> Self:
        """Return the expression, or raise CrawlmillError unless it is valid for each row of `schema`.

        The error suggests `listed_columns`, by default all.
        """
        remedy = f"Write one SQL expression over the columns {', '.join(listed_columns or schema.names)}."
        with _translate_errors(label, sql, remedy), _get_connection().cursor() as cursor:
            expression = duckdb.SQLExpression(sql).cast(duckdb.sqltype(result_type))
            cursor.register("template", schema.empty_table())
            cursor.execute("create temporary table documents as select * from template")
            relation = cursor.table("documents")
            relation.filter(expression.isnull())  # a WHERE clause refuses aggregates, windows and UNNEST
            if len(relation.select(expression).columns) != 1:
                raise duckdb.BinderException("it has several columns")
            [value_type] = relation.select(duckdb.SQLExpression(sql)).types
            if result_type == "BOOLEAN" and str(value_type) not in (result_type, '"NULL"'):
                raise duckdb.BinderException(f"it is of type {value_type}, and needs a comparison")
            projection = _bind_query(cursor, expression)
            reads_clock = projection != _bind_query(cursor, expression)  # binding folds now() into a constant
            [scan] = projection["children"]
            if scan["type"] != "LOGICAL_GET":
                raise duckdb.BinderException("it has a subquery")
            unstable_functions = set(cursor.execute(_UNSTABLE_FUNCTIONS_QUERY).fetchall())
        calls = sorted(unstable_functions.intersection(_iter_function_calls(projection)))
        if calls or reads_clock:
            function_name = calls[0][0] if calls else "now"
            raise CrawlmillError(
                f"{label} {sql!r} calls {function_name}(), whose result differs between runs.\n"
                "Use a constant, or hash(origin) for a pseudo-random value."
            )
        indices = {column["index"] for column in scan["column_indexes"]}  # a constant reads a virtual column
        columns = tuple(name for index, name in enumerate(schema.names) if index in indices)
        return cls(label, sql, result_type, columns)

    def evaluate_batch(self, batch: pa.RecordBatch) -> pa.Array:
        """Return a value for each row of `batch`, which must have `columns` and at least one column."""
        remedy = "Guard the failing operation with try(), try_cast or case."
        with _translate_errors(self.label, self.sql, remedy), _get_connection().cursor() as cursor:
            expression = duckdb.SQLExpression(self.sql).cast(duckdb.sqltype(self.result_type))
            table = cursor.from_arrow(pa.table(batch)).select(expression).to_arrow_table()
        return table.column(0).combine_chunks()


@functools.cache
def _get_connection() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=_DUCKDB_CONFIG)
    connection.execute("set global TimeZone = 'UTC'; set global Calendar = 'gregorian'")
    connection.execute("set lock_configuration = true")
    return connection


def _bind_query(cursor: duckdb.DuckDBPyConnection, expression: duckdb.Expression) -> dict[str, Any]:
    """Return the root of the unoptimized plan that selects `expression` from the table `documents`."""
    query = f"select {expression} from documents"
    cursor.execute("select json_serialize_plan(?::varchar, optimize := false)", [query])
    result = orjson.loads(cursor.fetchall()[0][0])
    if result["error"]:
        raise duckdb.BinderException(result["error_message"])
    projection: dict[str, Any] = result["plans"][0]
    return projection


def _iter_function_calls(node: object) -> Iterator[tuple[str, int]]:
    """Yield the name and the argument count of each call in a serialized plan, whose macros are expanded."""
    if isinstance(node, dict):
        if node.get("expression_class") == "BOUND_FUNCTION":
            yield node["qname"]["path"][-1], len(node["children"])
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _iter_function_calls(child)


@contextlib.contextmanager
def _translate_errors(label: str, sql: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        detail = str(error).partition("\n")[0][:_MAX_DETAIL_LENGTH].rstrip(".!")
        if candidates := str(error).partition("Candidate Entries: ")[2].partition("\n")[0]:
            detail += f"; the nearest: {candidates:.{_MAX_DETAIL_LENGTH}}"
        raise CrawlmillError(f"{label} {sql!r} cannot be evaluated: {detail}.\n{remedy}") from None
