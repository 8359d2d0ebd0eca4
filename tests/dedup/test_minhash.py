import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from datasketch import MinHash
from hypothesis import given
from hypothesis import strategies as st

from dedup import minhash
from dedup.minhash import MinHasher
from dedup.settings import DedupSettings
from tests.support.runs import generate_prose

TEXT = "The mill grinds slowly, but it grinds fine."
RELEASED_SIGNATURE_PREFIX = [2365120826, 1407087124, 1880857057]
WORKER_SCRIPT = f"""
import pickle, sys
import pyarrow as pa
from dedup import minhash

hasher = pickle.load(sys.stdin.buffer)
signatures = hasher.compute_signatures(minhash.shingles(pa.array([{TEXT!r}]), 5))
print(signatures[0, :3].tolist(), "datasketch" in sys.modules)
"""


@pytest.mark.parametrize("permutation_count", [16, 128, 200])
def test_signatures_equal_those_of_datasketch(permutation_count):
    shingles = minhash.shingles(pa.array(["one", generate_prose(1), generate_prose(2, 9000), "!!!"]), 5)
    for row, signature in enumerate(MinHasher(permutation_count, 5).compute_signatures(shingles)):
        hashes = shingles.hashes[shingles.offsets[row] : shingles.offsets[row + 1]]
        expected = MinHash(permutation_count, hashfunc=int, scheme="affine32")
        expected.update_batch((hashes & 0xFFFFFFFF).tolist())
        assert signature.tolist() == expected.hashvalues.tolist()


def test_signatures_equal_those_that_released_runs_stored():
    hasher = MinHasher.from_settings(DedupSettings())
    signatures = hasher.compute_signatures(minhash.shingles(pa.array([TEXT]), 5))
    assert signatures[0, :3].tolist() == RELEASED_SIGNATURE_PREFIX


def test_an_unpickled_hasher_computes_signatures_without_importing_datasketch():
    pickled_hasher = pickle.dumps(MinHasher.from_settings(DedupSettings()))
    output = subprocess.check_output([sys.executable, "-c", WORKER_SCRIPT], input=pickled_hasher)
    assert output.decode().strip() == f"{RELEASED_SIGNATURE_PREFIX} False"


def test_the_default_threshold_gives_16_bands_of_8_rows():
    assert minhash.choose_lsh_parameters(DedupSettings()) == (16, 8)


@given(st.floats(0.3, 1), st.integers(16, 1024))
def test_lsh_parameters_reach_the_minimum_recall_at_any_threshold(threshold, permutation_count):
    settings = DedupSettings(threshold=threshold, permutations=permutation_count)
    band_count, rows_per_band = minhash.choose_lsh_parameters(settings)
    assert band_count * rows_per_band <= permutation_count
    assert 1 - (1 - threshold**rows_per_band) ** band_count >= minhash.MIN_RECALL


@given(st.lists(st.lists(st.integers(0, 1), min_size=6, max_size=6), min_size=2, max_size=4))
def test_buckets_are_equal_only_for_equal_values_in_the_same_band(signatures):
    buckets = minhash.compute_band_hashes(np.array(signatures, np.uint32), 3, 2).ravel().tolist()
    bands = [(index, *signature[2 * index : 2 * index + 2]) for signature in signatures for index in range(3)]
    assert [buckets.index(bucket) for bucket in buckets] == [bands.index(band) for band in bands]
