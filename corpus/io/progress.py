"""Convert a reader's file offsets into progress increments."""

from collections.abc import Callable

type ProgressCallback = Callable[[int], object]


class ProgressReporter:
    """Calls `callback` with byte increments that sum to the length of `byte_range` (None if unknown)."""

    def __init__(self, callback: ProgressCallback, byte_range: range | None) -> None:
        self._callback = callback
        self._byte_range = byte_range
        self._reported_position = 0 if byte_range is None else byte_range.start

    def report_position(self, position: int) -> None:
        if self._byte_range is not None:
            position = min(position, self._byte_range.stop)
        if position > self._reported_position:
            self._callback(position - self._reported_position)
            self._reported_position = position

    def report_completion(self, position: int = 0) -> None:
        """Report the rest of the range or, if the range is unknown, the bytes up to `position`."""
        self.report_position(position if self._byte_range is None else self._byte_range.stop)
