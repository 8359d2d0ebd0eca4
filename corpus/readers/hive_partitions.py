"""Read the columns that Hive-style partitioning stores in a path, such as `language=en/0.parquet`."""

import re
from typing import Any
from urllib.parse import unquote

from corpus.fields import find_field_name

_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"


def add_partition_fields(records: list[dict[str, Any]], file_name: str) -> None:
    """Add a field for each KEY=VALUE directory in `file_name` to the records that have no value for it.

    Values stay strings, because a type inferred from one path would differ between `month=09` and `month=10`.
    """
    for key, value in _parse_partition_fields(file_name).items():
        for record in records:
            field_name = find_field_name(key, record) or key
            if record.get(field_name) is None:
                record[field_name] = value


def _parse_partition_fields(file_name: str) -> dict[str, str | None]:
    matches = re.findall(r"([^/=]+)=([^/]*)/", file_name)
    return {unquote(key): None if value == _NULL_VALUE else unquote(value) for key, value in matches}
