"""The process of a new Spark JVM, which can start while the driver plans.

PySpark's `launch_gateway` blocks until the JVM listens, and until then has no handle with which to kill it.
"""

import contextlib
import dataclasses
import os
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from corpus.errors import CrawlmillError
from corpus.io.scratch import ScratchDirectory, create_scratch_directory

if TYPE_CHECKING:
    from py4j.java_gateway import JavaGateway

MAX_CAUSE_CHARACTERS = 300
_MAX_LOG_BYTES = 1 << 20  # the log only explains a failed start
_POLL_INTERVAL_SECONDS = 0.01
_LOG_TIMEOUT_SECONDS = 1

_reserved_processes: list[JvmProcess] = []


@dataclasses.dataclass(frozen=True)
class JvmOptions:
    config: dict[str, str]  # Spark properties
    environment: dict[str, str]  # overrides of this process's variables


class JvmProcess:
    """spark-submit with a Py4J gateway. The JVM exits when its stdin is closed, as when the driver dies."""

    def __init__(self, options: JvmOptions, directory: ScratchDirectory) -> None:
        self.options = options
        self.temporary_directory = directory.path
        self._connection_path = Path(directory.path, "connection")
        environment = os.environ | options.environment
        environment["SPARK_CONNECT_MODE"] = "0"
        environment["_PYSPARK_DRIVER_CONN_INFO_PATH"] = str(self._connection_path)
        temporary_option = shlex.quote(f"-Djava.io.tmpdir={directory.path}")
        environment["SPARK_SUBMIT_OPTS"] = f"{temporary_option} {environment.get('SPARK_SUBMIT_OPTS', '')}"
        command = [
            os.path.join(environment["SPARK_HOME"], "bin", "spark-submit"),
            *(argument for key, value in options.config.items() for argument in ("--conf", f"{key}={value}")),
            *shlex.split(environment.get("PYSPARK_SUBMIT_ARGS", "pyspark-shell")),
        ]
        self._process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[directory.lock_descriptor],  # a starting JVM outlives a killed driver
            process_group=0,  # Ctrl-C does not reach it, and `kill_group` reaches spark-submit's launcher
        )
        self._log = bytearray()
        self._log_thread = threading.Thread(target=self._read_log, args=(self._process.stdout,), daemon=True)
        self._log_thread.start()

    def connect_gateway(self) -> JavaGateway:
        """Wait until the JVM listens, and return its gateway."""
        from pyspark.java_gateway import launch_gateway
        from pyspark.serializers import UTF8Deserializer, read_int

        while not self._connection_path.exists():
            if self._process.poll() is not None:
                raise self.build_startup_error()
            time.sleep(_POLL_INTERVAL_SECONDS)
        with self._connection_path.open("rb") as file:
            variables = {
                "PYSPARK_GATEWAY_PORT": str(read_int(file)),
                "PYSPARK_GATEWAY_SECRET": UTF8Deserializer().loads(file),
            }
        self._connection_path.unlink()
        with override_environment(variables):
            try:
                return launch_gateway()  # with these variables it only connects
            except Exception as error:
                raise self.build_startup_error(str(error)) from None

    def build_startup_error(self, error_text: str = "") -> CrawlmillError:
        """Return an error that quotes the first line of `error_text` or of the log that names a failure."""
        self._log_thread.join(_LOG_TIMEOUT_SECONDS)
        lines = [*error_text.splitlines(), *self._log.decode(errors="replace").splitlines()]
        error_lines = [
            line for line in lines if any(word in line for word in ("Exception", "Error", "Invalid"))
        ]
        cause = (error_lines or lines or ["the JVM logged no error"])[0].strip(": ")
        return CrawlmillError(
            f"Spark did not start: {cause[:MAX_CAUSE_CHARACTERS]}\n"
            "Check spark.master, spark.config and JAVA_HOME."
        )

    def wait_for_exit(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()
        self._process.wait()

    def kill_group(self) -> None:
        if self._process.returncode is None:  # the ID of a reaped process may be reused
            with contextlib.suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self.wait_for_exit()

    def _read_log(self, pipe: IO[bytes]) -> None:
        with pipe:
            while data := os.read(pipe.fileno(), _MAX_LOG_BYTES):
                self._log += data[: _MAX_LOG_BYTES - len(self._log)]


@contextlib.contextmanager
def open_jvm(options: JvmOptions) -> Iterator[JvmProcess]:
    """Yield the reserved process if it has `options`, or else a new one. It is killed on exit."""
    with contextlib.ExitStack() as stack:
        process = _reserved_processes.pop() if _reserved_processes else None
        if process and process.options != options:
            process.kill_group()
            process = None
        if process is None:
            process = JvmProcess(options, stack.enter_context(create_scratch_directory("jvm")))
        stack.callback(process.kill_group)
        yield process


@contextlib.contextmanager
def reserve_jvm(options: JvmOptions) -> Iterator[None]:
    """Launch a process for the next `open_jvm` within the block. It is killed on exit, used or not."""
    with open_jvm(options) as process:
        _reserved_processes.append(process)
        try:
            yield
        finally:
            _reserved_processes.clear()


@contextlib.contextmanager
def override_environment(variables: dict[str, str]) -> Iterator[None]:
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
