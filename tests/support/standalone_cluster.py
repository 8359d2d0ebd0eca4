"""A standalone Spark cluster and an S3 server, both on the loopback interface."""

import contextlib
import json
import os
import shutil
import socket
import sys
import urllib.request
from pathlib import Path

import s3fs

from tests.support.processes import BackgroundProcess

ROOT = Path(__file__).parents[2]
ENVIRONMENT_ARCHIVE = ROOT / "dist" / "environment.tar.gz"
JOB_SCRIPT = ROOT / "jobs" / "crawl_snapshot.py"
SPARK_CLASS = Path(sys.executable).with_name("spark-class")
SPARK_SUBMIT = Path(sys.executable).with_name("spark-submit")
UNREACHABLE_URL = "http://127.0.0.1:9"
JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
WORKER_COUNT = 2
# The driver and each executor unpack the environment archive.
REQUIRED_DISK_BYTES = 9 * 10**9
# Each access key is also its own secret key.
ACTIONS_BY_ACCESS_KEY = {"made-up": ["Admin", "Read", "Write", "List"], "reader": ["Read", "List"]}


def find_free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


@contextlib.contextmanager
def start_s3_server(directory):
    """Run SeaweedFS with the bucket `corpus`. Yield a client and the environment variables for it."""
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": key}], "actions": actions}
        for key, actions in ACTIONS_BY_ACCESS_KEY.items()
    ]
    (directory / "keys.json").write_text(json.dumps({"identities": identities}))
    port_options = [
        f"{service}.port{suffix}"
        for service in ("master", "volume", "filer", "s3")
        for suffix in ("", ".grpc")
    ]
    ports = dict(zip(port_options, find_free_ports(len(port_options)), strict=True))
    command = [
        *("weed", "-logdir=.", "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        # By default it rejects writes when less than 1% of the disk is free, however large the disk is.
        *("-s3.config=keys.json", "-volume.minFreeSpace=100MiB"),
        *("-s3.port.iceberg=0", "-master.telemetry=false", "-master.volumeSizeLimitMB=64"),
        *("-volume.max=40", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"),
        *(f"-{option}={port}" for option, port in ports.items()),
    ]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    client = s3fs.S3FileSystem(
        key="made-up", secret="made-up", endpoint_url=endpoint, use_listings_cache=False
    )

    def is_ready():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
            client.makedirs("corpus", exist_ok=True)
            client.pipe_file("corpus/ready", b"yes")
            return True
        return False

    with BackgroundProcess(command, directory / "log", cwd=directory) as server:
        server.wait_for(is_ready)
        yield client, {"AWS_ENDPOINT_URL": endpoint}


class StandaloneCluster(contextlib.ExitStack):
    """A master and its workers, with no access to the checkout's import path, the Hub or the Hub's cache."""

    def __init__(self, directory, variables):
        super().__init__()
        free_bytes = shutil.disk_usage(directory).free
        assert free_bytes >= REQUIRED_DISK_BYTES, (
            f"The cluster needs {REQUIRED_DISK_BYTES / 1e9:.0f} GB in {directory}, "
            f"which has {free_bytes / 1e9:.1f} GB free. Free some disk space, or set TMPDIR."
        )
        self.callback(shutil.rmtree, directory)
        self._directory = directory
        (directory / "tmp").mkdir()
        self._daemon_count = 0
        self._master_port, self._web_ui_port = find_free_ports(2)
        self.url = f"spark://127.0.0.1:{self._master_port}"
        self.workers = []
        self._environment = {
            **{name: value for name, value in os.environ.items() if name.startswith(("AWS_", "JAVA_HOME"))},
            **variables,
            "PATH": os.environ["PATH"],
            "HOME": str(directory),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_DIRS": str(directory),
            "SPARK_DAEMON_JAVA_OPTS": f"{JAVA_OPTIONS} -Dspark.master.rest.enabled=false",
            "HF_ENDPOINT": UNREACHABLE_URL,
            "HF_HUB_OFFLINE": "1",
        }

    def start_master(self):
        master = self._start_daemon("Master", "--port", self._master_port, "--webui-port", self._web_ui_port)
        master.wait_for(self.get_status)

    def start_missing_workers(self):
        """Start workers until WORKER_COUNT are registered with the master."""
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        while len(self.workers) < WORKER_COUNT:
            work_directory = self._directory / f"work-{self._daemon_count}"
            options = ["--cores", 1, "--memory", "1g", "--webui-port", 0, "--work-dir", work_directory]
            self.workers.append(self._start_daemon("Worker", *options, self.url))
        for worker in self.workers:
            worker.wait_for(lambda: self.get_status().get("aliveworkers") == WORKER_COUNT)

    def remove_application_files(self):
        """Delete the files of finished and killed applications, which Spark keeps."""
        for pattern in ("work-*/app-*", "spark-*/executor-*", "tmp/*"):
            for path in self._directory.glob(pattern):
                shutil.rmtree(path, ignore_errors=True)  # a worker may be deleting it too

    def get_status(self):
        """Return the master's status page as JSON, or {} if it does not respond."""
        opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError, ValueError):
            return json.load(
                opener_without_proxy.open(f"http://127.0.0.1:{self._web_ui_port}/json/", timeout=10)
            )
        return {}

    def build_submit_command(self, *spark_options):
        """Return the command in docs/clusters.md, without the job's options."""
        java_options = f"{JAVA_OPTIONS} -Djava.io.tmpdir={self._directory / 'tmp'}"
        return [
            *(SPARK_SUBMIT, "--master", self.url),
            *("--archives", f"{ENVIRONMENT_ARCHIVE.as_uri()}#environment"),
            *("--conf", "spark.pyspark.python=./environment/bin/python"),
            *("--conf", f"spark.pyspark.driver.python={sys.executable}"),
            *("--conf", f"spark.executor.extraJavaOptions={java_options}"),
            *("--driver-java-options", java_options),
            *spark_options,
            JOB_SCRIPT,
        ]

    def _start_daemon(self, class_name, *options):
        self._daemon_count += 1
        main_class = f"org.apache.spark.deploy.{class_name.lower()}.{class_name}"
        command = [SPARK_CLASS, main_class, "--host", "127.0.0.1", *options]
        log_path = self._directory / f"{class_name}-{self._daemon_count}.log"
        return self.enter_context(
            BackgroundProcess(command, log_path, env=self._environment, cwd=self._directory)
        )
