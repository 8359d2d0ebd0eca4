"""The limits on the benchmark records that the driver keeps in memory."""

import sys
from dataclasses import dataclass

from contamination.benchmarks.fields import Record
from corpus.errors import CrawlmillError

MAX_RECORDS = 1_000_000  # the largest known benchmark has under 20,000
MAX_RECORD_MEMORY = 768 << 20  # bytes of Python objects


@dataclass(slots=True)
class MemoryBudget:
    """The usage of all of a run's benchmarks. File sizes do not bound it, as files may be compressed."""

    record_count: int = 0
    byte_count: int = 0

    def add_record(self, record: Record) -> None:
        """Count `record`. Raises CrawlmillError above MAX_RECORDS or MAX_RECORD_MEMORY."""
        self.record_count += 1
        self.byte_count += _measure_memory(record)
        if self.record_count > MAX_RECORDS:
            excess = f"have over {MAX_RECORDS:,} records"
        elif self.byte_count > MAX_RECORD_MEMORY:
            excess = f"take over {MAX_RECORD_MEMORY >> 20:,} MiB of memory"
        else:
            return
        raise CrawlmillError(f"with it, the benchmarks {excess}.\nPass only the scored splits.")


def _measure_memory(value: object) -> int:
    """Return the size of `value` and its items in bytes. Dictionary keys are shared, so they are omitted."""
    size = sys.getsizeof(value)
    if isinstance(value, dict):
        return size + sum(map(_measure_memory, value.values()))
    return size + sum(map(_measure_memory, value)) if isinstance(value, list) else size
