"""Group a stream of items into batches of bounded size."""

from collections.abc import Callable, Iterable, Iterator

from corpus.errors import CorruptFileError


def group_by_size[T](
    items: Iterable[T], get_size: Callable[[T], float], max_size: float, max_count: int | None = None
) -> Iterator[list[T]]:
    """Yield consecutive non-empty groups of `items`.

    A group ends with the item that takes its total size over `max_size`, or its length to `max_count`.
    If `items` raises CorruptFileError, the pending group is yielded first, so no intact record is lost.
    """
    group: list[T] = []
    group_size: float = 0
    try:
        for item in items:
            group.append(item)
            group_size += get_size(item)
            if group_size > max_size or len(group) == max_count:
                yield group
                group = []
                group_size = 0
    except CorruptFileError:
        if group:
            yield group
        raise
    if group:
        yield group
