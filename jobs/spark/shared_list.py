"""A list that tasks can index without each receiving all of it."""

import pickle
from collections.abc import Sequence

import numpy as np

from corpus.io import filesystem

MAX_INLINE_BYTES = 128 << 10

_OFFSET_TYPE = np.dtype("<i8")


class SharedList[Item]:
    """A small list travels with the task. A large one is a file at `url`: item offsets, then the pickles."""

    def __init__(self, items: Sequence[Item], url: str) -> None:
        pickles = [pickle.dumps(item) for item in items]
        header_bytes = _OFFSET_TYPE.itemsize * (len(pickles) + 1)
        offsets = np.cumsum([header_bytes, *map(len, pickles)], dtype=_OFFSET_TYPE)
        data = b"".join([offsets.tobytes(), *pickles])
        self._length = len(pickles)
        self._url = url
        self._inline_data = data if len(data) <= MAX_INLINE_BYTES else None
        if self.is_stored:
            filesystem.write_bytes(url, data)

    @property
    def is_stored(self) -> bool:
        return self._inline_data is None

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Item:
        position = range(self._length)[index] * _OFFSET_TYPE.itemsize
        offsets = self._read_range(position, position + 2 * _OFFSET_TYPE.itemsize)
        item: Item = pickle.loads(self._read_range(*np.frombuffer(offsets, _OFFSET_TYPE).tolist()))
        return item

    def _read_range(self, start: int, stop: int) -> bytes:
        if self._inline_data is not None:
            return self._inline_data[start:stop]
        store, path = filesystem.resolve_url(self._url)
        return bytes(store.cat_file(path, start=start, end=stop))
