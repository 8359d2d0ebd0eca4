"""The rows that the JSON and CSV readers yield."""

import dataclasses
from typing import Any, Literal

from corpus.errors import CorruptFileError

MAX_RECORD_BYTES = 256 << 20  # enough for a 64 MiB text that consists of JSON escapes


@dataclasses.dataclass(frozen=True)
class InvalidRow:
    """A placeholder for a record that cannot be parsed. The records after it are unaffected."""

    reason: Literal["malformed", "too_large"]
    line_number: int
    cause: str

    def to_error(self, file_name: str, later_count: int = 0) -> CorruptFileError:
        """Return an error that describes this row and mentions `later_count` further invalid rows."""
        suffix = f" {later_count:,} later lines are also invalid." if later_count else ""
        return CorruptFileError(f"{file_name}, line {self.line_number:,}: {self.cause}.{suffix}")


type Row = dict[str, Any] | InvalidRow
