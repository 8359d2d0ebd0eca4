import dataclasses
import functools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from corpus.artifacts import ArtifactStore
from dedup.settings import DedupSettings
from jobs.store.cache_keys import PACKAGES, compute_cache_key, get_library_versions

ROOT = Path(__file__).parents[3]


@dataclasses.dataclass(frozen=True)
class Config:
    value: object

    def run_task(self):
        return self.value


@dataclasses.dataclass(frozen=True)
class OtherConfig(Config):
    pass


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Config(DedupSettings()), Config(DedupSettings(threshold=0.9))),
        (Config(1), OtherConfig(1)),
        (Config(float("inf")), Config(None)),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (Config(1).run_task, Config(2).run_task),
        (functools.partial(compute_cache_key, b"a"), functools.partial(compute_cache_key, b"b")),
        (functools.partial(compute_cache_key, 1), functools.partial(shutil.copy, 1)),
        (np.zeros(2, np.int32), np.zeros(1, np.int64)),
        (ArtifactStore("a").add_bytes(b"1"), ArtifactStore("a").add_bytes(b"2")),
    ],
)
def test_any_difference_in_a_configuration_changes_its_key(first, second):
    assert compute_cache_key(first) != compute_cache_key(second)


def test_the_libraries_that_tasks_use_are_in_the_keys():
    assert {"crawlmill", "trafilatura", "langcodes", "idna", "datasketch"} <= get_library_versions().keys()


def test_an_artifacts_location_is_not_in_its_key():
    keys = {compute_cache_key(ArtifactStore(directory).add_bytes(b"model")) for directory in "ab"}
    assert len(keys) == 1


@pytest.mark.parametrize("value", [lambda: 0, object()])
def test_a_value_whose_content_is_hidden_is_rejected(value):
    with pytest.raises(TypeError):
        compute_cache_key(Config(value))


def test_editing_the_source_code_changes_every_key(tmp_path):
    for package in PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__"))

    def compute_key_in_copy():
        program = "from jobs.store.cache_keys import compute_cache_key; print(compute_cache_key(1))"
        return subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).strip()

    assert compute_key_in_copy() == compute_cache_key(1)
    with (tmp_path / "dedup/minhash.py").open("a") as file:
        file.write("SEED = 2\n")
    assert compute_key_in_copy() != compute_cache_key(1)
