"""An update under spark-submit, of a run on S3. `make test-cluster` installs the server."""

import os
import shutil

import pytest

from jobs import api
from tests.support import updates
from tests.support.processes import BackgroundProcess
from tests.support.standalone_cluster import ROOT, SPARK_SUBMIT, start_s3_server

pytestmark = pytest.mark.cluster


def test_spark_submit_gives_the_local_files_on_s3(run_copy, update_inputs, spark, tmp_path):
    block_list = updates.write_block_list(tmp_path / "urls.txt", [updates.DUPLICATED])
    benchmark = f"new={update_inputs / 'new.jsonl'}"
    expected_run = shutil.copytree(run_copy, tmp_path / "expected")
    api.update(expected_run, block_urls=block_list, benchmarks=benchmark, spark=spark)
    command = [SPARK_SUBMIT, "--master", "local[2]", ROOT / "jobs/update/__main__.py", "s3://corpus/run"]
    command += ["--block-urls", block_list, "--benchmark", benchmark]
    (tmp_path / "s3").mkdir()
    with start_s3_server(tmp_path / "s3") as (client, variables):
        client.put(str(run_copy), "corpus/run", recursive=True)
        with BackgroundProcess(
            command, tmp_path / "log", env=os.environ | variables, cwd=tmp_path
        ) as process:
            process.assert_success()
        client.get("corpus/run", str(tmp_path / "downloaded"), recursive=True)
    assert updates.get_table_checksums(tmp_path / "downloaded") == updates.get_table_checksums(expected_run)
    assert updates.find_text(tmp_path / "downloaded", updates.build_text(updates.DUPLICATED)) == []
    updates.assert_consistent(tmp_path / "downloaded")
