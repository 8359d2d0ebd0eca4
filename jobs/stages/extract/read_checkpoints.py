"""Read checkpoints, whose keys have the selection (languages and block lists) as a separate part."""

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from jobs.stages.extract.task import ReadResult, ReadTask, list_partition_urls
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import Checkpoint, CheckpointStore
from jobs.store.partitions import Partition

READ_STEP = "read"

_SELECTION_PATTERN = re.compile(r"\.[0-9a-f]+")  # in a checkpoint's key: the languages and the block lists


def add_earlier_reads(
    checkpoints: CheckpointStore, tasks: dict[str, ReadTask], is_valid: Callable[[ReadResult], bool]
) -> dict[str, ReadTask]:
    """Return `tasks` by checkpoint key. One that has not run gets its reads with other selections."""
    keys = {key: _add_selection(key, task) for key, task in tasks.items()}
    stored_keys = set(checkpoints.list_keys(READ_STEP))
    missing_keys = {key for key in tasks if keys[key] not in stored_keys}
    earlier_keys = sorted(key for key in stored_keys if remove_selection(key) in missing_keys)
    earlier_reads = defaultdict[str, list[Checkpoint[ReadResult]]](list)
    for key, read in checkpoints.load_checkpoints(READ_STEP, earlier_keys).items():
        if is_valid(read.result):
            earlier_reads[remove_selection(key)].append(read)
    return {
        keys[key]: dataclasses.replace(task, earlier_reads=tuple(earlier_reads[key]))
        for key, task in tasks.items()
    }


def _add_selection(task_key: str, task: ReadTask) -> str:
    file_key, separator, split_suffix = task_key.partition("-")
    return f"{file_key}.{compute_cache_key(task.languages, task.blocker)}{separator}{split_suffix}"


def remove_selection(checkpoint_key: str) -> str:
    return _SELECTION_PATTERN.sub("", checkpoint_key)


def iter_partitions(read: Checkpoint[ReadResult]) -> Iterator[Partition]:
    """A partition that another selection leaves unchanged keeps its key, and so its later checkpoints."""
    task_key = remove_selection(read.get_cache_key())
    first_row = 0
    for url, summary in zip(list_partition_urls(read), read.result["partitions"], strict=True):
        input_key = compute_cache_key(task_key, read.result["corrupt_files"], first_row)
        yield Partition(
            compute_cache_key(input_key, summary),
            url,
            summary["row_count"],
            summary["text_bytes"],
            input_key=input_key,
        )
        first_row += summary["row_count"]
