import os
import subprocess
import sys
import tempfile

import pytest

PROGRAM = """
import sys
from jobs.spark.runner import SparkRunner
from jobs.spark.settings import SparkSettings

with SparkRunner(sys.argv[1], SparkSettings(master="local[1]")) as runner:
    uses_unix_sockets = runner.spark.conf.get("spark.python.unix.domain.socket.enabled", None)
    print(runner.map_items("Testing", abs, [-1]), uses_unix_sockets)
"""


@pytest.mark.parametrize(("prefix", "expected"), [("a", "[1] true\n"), ("a" * 80, "[1] None\n")])
def test_tasks_run_whatever_the_length_of_the_temporary_directory(tmp_path, prefix, expected):
    with tempfile.TemporaryDirectory(prefix=prefix, dir="/tmp") as directory:
        environment = os.environ | {"TMPDIR": directory}
        output = subprocess.check_output(
            [sys.executable, "-c", PROGRAM, tmp_path], env=environment, text=True
        )
        assert output == expected
        assert not os.listdir(directory)
