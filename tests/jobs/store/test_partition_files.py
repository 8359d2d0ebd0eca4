import numpy as np
import pyarrow as pa
import pytest

from jobs.store.partition_files import ARROW_SUFFIX, PARQUET_SUFFIX, open_partition_writer
from jobs.store.partitions import Partition, build_overlay, write_overlay

TEXTS = [str(index) * 800_000 for index in range(9)]  # three fill a Parquet row group


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("suffix", [ARROW_SUFFIX, PARQUET_SUFFIX])
@pytest.mark.parametrize("selected_rows", [None, [], [2, 6, 8]])
def test_both_formats_yield_the_rows_with_their_overlays(tmp_path, is_remote, suffix, selected_rows):
    url = f"{'memory://' if is_remote else ''}{tmp_path}/partition{suffix}"
    stored = pa.record_batch({"text": TEXTS})
    with open_partition_writer(url, stored.schema) as write_batch:
        for start in range(0, len(stored), 3):
            write_batch(stored[start : start + 3])
    overlay_url = str(tmp_path / "overlay.parquet")
    write_overlay(overlay_url, [build_overlay("filter", np.array([6]), quality=0.5)])
    partition = Partition("key", url, len(TEXTS), 0).add_overlay(overlay_url)

    selection = None if selected_rows is None else np.array(selected_rows, np.int64)
    rows = [
        pair
        for indices, batch in partition.iter_rows(["quality", "text"], selection)
        for pair in zip(indices, batch.to_pylist(), strict=True)
    ]
    expected_indices = range(len(TEXTS)) if selected_rows is None else selected_rows
    assert rows == [
        (index, {"quality": 0.5 if index == 6 else None, "text": TEXTS[index]}) for index in expected_indices
    ]
