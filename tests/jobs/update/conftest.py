import shutil

import pytest

from tests.support import updates


@pytest.fixture(scope="session")
def update_inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("update")
    updates.write_inputs(directory)
    return directory


@pytest.fixture(scope="session")
def original_run(spark, update_inputs):
    """Tests only read it."""
    updates.run_pipeline(update_inputs, update_inputs / "original", spark)
    return update_inputs / "original"


@pytest.fixture
def run_copy(original_run, tmp_path):
    return shutil.copytree(original_run, tmp_path / "run")
