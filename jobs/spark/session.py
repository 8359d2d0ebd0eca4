"""Starts the Spark session: on spark-submit's JVM, or on a new JVM that is sized for this machine.

Only this module and jvm.py use private PySpark API. PySpark is imported on first use, for start-up time.
"""

import contextlib
import functools
import logging
import os
import shlex
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from corpus.errors import CrawlmillError
from jobs.spark import class_archive, jvm
from jobs.spark.cluster import check_spark_home, check_spark_version
from jobs.spark.java import find_java_home
from jobs.spark.jvm import JvmOptions, JvmProcess
from jobs.spark.settings import SparkSettings

if TYPE_CHECKING:
    from py4j.java_gateway import JavaGateway
    from pyspark import SparkConf, SparkContext
    from pyspark.sql import SparkSession

MEBIBYTE = 1 << 20
CODEGEN_MODE = "spark.sql.codegen.factoryMode"
MAX_TASK_ATTEMPTS = 3  # with plain local[N], a task's first failure fails the job
MAX_SOCKET_DIRECTORY_BYTES = 60  # a socket's path has up to 103 bytes on macOS, and Spark appends 43
WORKER_MEMORY_BYTES = 1024 * MEBIBYTE  # per Python worker; limits their number on a low-memory machine

# Rows that pass through Spark are few and large, and every shuffle sets its own partition count.
DEFAULT_CONFIG = {
    "spark.app.name": "crawlmill",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(8 * MEBIBYTE),
    "spark.python.worker.faulthandler.enabled": "true",
    "spark.ui.showConsoleProgress": "false",
}
LOCAL_CONFIG = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.python.daemon.module": "jobs.spark.worker_daemon",
    "spark.shuffle.compress": "false",
    "spark.sql.extensions.test.loadFromCp": "false",  # registering MLlib's functions takes a second
    "spark.shuffle.checksum.enabled": "false",  # checksums only diagnose a failed fetch between machines
    CODEGEN_MODE: "NO_CODEGEN",  # every task would generate the source of its projections
    "spark.executorEnv.PYTHONSAFEPATH": "1",  # a jobs.py in the working directory would shadow our package
    # The allocators retain freed memory: returning it to the kernel after each batch costs 10% of a run.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(32 * MEBIBYTE),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(256 * MEBIBYTE),
    "spark.executorEnv.MIMALLOC_PURGE_DELAY": "10000",
}
# The JVM only forwards bytes. Without its optimizing compiler, an empty job starts 25% sooner.
FAST_STARTUP_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"


def is_submitted() -> bool:
    """Return whether spark-submit started this process."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def is_local(settings: SparkSettings) -> bool:
    """Return whether all tasks would run on this machine."""
    master = _get_submitted_conf().get("spark.master") if is_submitted() else settings.master
    return (master or "local").startswith("local")


def get_spark_context(spark: SparkSession) -> SparkContext | None:
    """Return the session's SparkContext, or None for a Spark Connect session, which has none."""
    return getattr(spark, "sparkContext", None)


@contextlib.contextmanager
def enable_codegen(spark: SparkSession) -> Iterator[None]:
    """Undo LOCAL_CONFIG's interpretation within the block: it slows a large Query by half."""
    if spark.conf.get(CODEGEN_MODE, None) != LOCAL_CONFIG[CODEGEN_MODE]:
        yield
        return
    spark.conf.set(CODEGEN_MODE, "FALLBACK")
    yield  # after an error the JVM may be unreachable
    spark.conf.set(CODEGEN_MODE, LOCAL_CONFIG[CODEGEN_MODE])


def get_memory_bytes() -> int:
    """Return this machine's physical memory, or its container's limit if that is lower."""
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    with contextlib.suppress(OSError, ValueError):  # no cgroup, or the limit is "max"
        memory_bytes = min(memory_bytes, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return memory_bytes


def get_local_core_count() -> int:
    """Return the number of Python workers that the usable CPUs and the memory allow, beside the driver."""
    import joblib

    max_worker_count = get_memory_bytes() // WORKER_MEMORY_BYTES - 1
    return max(1, min(int(joblib.cpu_count()), max_worker_count))


def add_task_retries(master: str) -> str:
    """Return `master` with MAX_TASK_ATTEMPTS, if it is a local URL that specifies no attempt count."""
    if master == "local":
        master = "local[1]"
    if master.startswith("local[") and "," not in master:
        return f"{master[:-1]},{MAX_TASK_ATTEMPTS}]"
    return master


@contextlib.contextmanager
def start_session(
    settings: SparkSettings, scratch_directory: Path, archive_output_path: Path | None = None
) -> Iterator[SparkSession]:
    """Yield a session, and stop it on exit unless it was already active.

    A new JVM writes its shuffle files to `scratch_directory`, and on exit writes an archive of its
    loaded classes to `archive_output_path`, if that is given.
    """
    from pyspark.sql import SparkSession

    _silence_py4j_logging()
    ignore_pandas_warning()
    if is_submitted():
        with _create_submitted_session(_format_user_config(settings)) as spark:
            yield spark
    elif active_session := SparkSession.getActiveSession():
        yield active_session
    else:
        options = _build_jvm_options(settings, archive_output_path)
        with _launch_session(options, scratch_directory, archive_output_path is not None) as spark:
            yield spark


@contextlib.contextmanager
def prelaunch_jvm() -> Iterator[None]:
    """Launch a JVM with the default settings, without waiting, for a `start_session` within the block."""
    with contextlib.ExitStack() as stack:
        if not is_submitted() and "pyspark" not in sys.modules:  # otherwise there may be a JVM already
            with contextlib.suppress(
                CrawlmillError, OSError
            ):  # `start_session` reports it if a JVM is needed
                stack.enter_context(jvm.reserve_jvm(_build_jvm_options(SparkSettings())))
        yield


def _get_submitted_conf() -> SparkConf:
    """Return spark-submit's properties, which SparkConf reads only once the JVM is connected."""
    from pyspark import SparkConf, SparkContext

    SparkContext._ensure_initialized()
    return SparkConf()


def _create_submitted_session(user_config: dict[str, str]) -> SparkSession:
    """Return a session in which spark-submit's properties override `user_config` and our defaults."""
    import pyspark
    from pyspark.sql import SparkSession

    check_spark_version(pyspark.__version__)
    conf = _get_submitted_conf()
    master = add_task_retries(conf.get("spark.master") or "local[*]")
    conf.setMaster(master)
    local_config = dict(LOCAL_CONFIG) if master.startswith("local[") else {}
    if pyspark.__version__ != metadata.version("pyspark"):
        # spark-submit is another installation's. Our daemon would load this environment's PySpark in workers.
        local_config.pop("spark.python.daemon.module", None)
    for key, value in (DEFAULT_CONFIG | local_config | {"spark.log.level": "ERROR"} | user_config).items():
        conf.setIfMissing(key, value)
    with _preserve_sigint_handler():
        return SparkSession.builder.config(conf=conf).getOrCreate()


@contextlib.contextmanager
def _launch_session(
    options: JvmOptions, scratch_directory: Path, wait_for_exit: bool
) -> Iterator[SparkSession]:
    """Yield a session on a new JVM, and terminate that JVM on exit.

    SparkSession.builder cannot redirect the JVM's output, and leaves the JVM running after stop().
    With `wait_for_exit`, the JVM exits normally and writes its class archive.
    """
    from pyspark import SparkConf, SparkContext

    with jvm.open_jvm(options) as process, jvm.override_environment(options.environment):
        config = {"spark.local.dir": str(scratch_directory)} | _build_socket_config(process) | options.config
        gateway = process.connect_gateway()
        spark = None
        try:
            spark = _create_session(
                SparkConf(loadDefaults=False).setAll(list(config.items())), gateway, process
            )
            yield spark
        finally:
            if spark:
                with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
                    spark.stop()  # warns if the JVM has died, which the run has already reported
                if wait_for_exit:
                    process.wait_for_exit()
            process.kill_group()
            gateway.shutdown()
            # PySpark would reuse the dead gateway for this process's next session.
            SparkContext._gateway = None
            SparkContext._jvm = None


def _build_socket_config(process: JvmProcess) -> dict[str, str]:
    """Connect local workers by Unix domain sockets. Over TCP, each task stalls for about 40 ms."""
    is_local_master = process.options.config["spark.master"].startswith("local[")
    is_short_path = len(os.fsencode(process.temporary_directory)) <= MAX_SOCKET_DIRECTORY_BYTES
    return {"spark.python.unix.domain.socket.enabled": "true"} if is_local_master and is_short_path else {}


def _format_user_config(settings: SparkSettings) -> dict[str, str]:
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in settings.config.items()
    }


def _build_jvm_options(settings: SparkSettings, archive_output_path: Path | None = None) -> JvmOptions:
    java_home = find_java_home()
    master = add_task_retries(settings.master or f"local[{get_local_core_count()}]")
    is_local_master = master.startswith("local[")
    config = DEFAULT_CONFIG | {"spark.master": master}
    if is_local_master:
        config |= _build_local_config(java_home, archive_output_path)
    return JvmOptions(config | _format_user_config(settings), _build_environment(java_home, is_local_master))


def _build_local_config(java_home: Path, archive_output_path: Path | None) -> dict[str, str]:
    """Return the properties of a new JVM that runs all tasks on this machine."""
    preferred_heap_mebibytes = max(1024, 256 * get_local_core_count())
    max_heap_mebibytes = get_memory_bytes() // MEBIBYTE // 4
    heap_mebibytes = max(512, min(preferred_heap_mebibytes, max_heap_mebibytes))
    if archive_output_path:
        java_options = [f"-XX:ArchiveClassesAtExit={archive_output_path}"]
    else:
        java_options = class_archive.get_java_options(java_home)
    return LOCAL_CONFIG | {
        "spark.driver.memory": f"{heap_mebibytes}m",
        "spark.driver.extraJavaOptions": f"{FAST_STARTUP_OPTIONS} {shlex.join(java_options)}",
        # Spark lists one jar twice, and Java 21 rejects the class archive unless the duplicate comes last.
        "spark.driver.extraClassPath": str(class_archive.get_jars_directory() / "*"),
    }


def _build_environment(java_home: Path, is_local_master: bool) -> dict[str, str]:
    """Return the environment variables to set for a new JVM."""
    # In local mode these override the user's: another installation's jars would not match this PySpark.
    installation = {
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_HOME": str(class_archive.get_jars_directory().parent),
    }
    variables = {"JAVA_HOME": str(java_home), "SPARK_LAUNCHER_OPTS": FAST_STARTUP_OPTIONS}
    if is_local_master:
        return variables | installation | {"SPARK_LOCAL_IP": "127.0.0.1"}
    if spark_home := os.environ.get("SPARK_HOME"):
        check_spark_home(spark_home, metadata.version("pyspark"))
    return variables | {name: value for name, value in installation.items() if name not in os.environ}


def _create_session(conf: SparkConf, gateway: JavaGateway, process: JvmProcess) -> SparkSession:
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    try:
        with _preserve_sigint_handler():
            spark = SparkSession(SparkContext(conf=conf, gateway=gateway))
    except Exception as error:
        raise process.build_startup_error(str(error)) from None
    # crawlmill uses no accumulators, and their server would print a stack trace if the JVM died.
    server = spark.sparkContext._accumulatorServer
    server.handle_error = lambda *_: None  # type: ignore[method-assign]
    # Its threads poll for a shutdown once a second, for which stop() would wait.
    server.shutdown = threading.Thread(target=server.shutdown, daemon=True).start  # type: ignore[method-assign]
    return spark


def ignore_pandas_warning() -> None:
    """No data passes through pandas."""
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")


@functools.cache
def _silence_py4j_logging() -> None:
    """Suppress the stack traces that py4j logs, partly on the root logger, when a call is interrupted."""
    logging.getLogger("py4j").setLevel(logging.CRITICAL)
    logging.getLogger().addFilter(lambda record: f"{os.sep}py4j{os.sep}" not in record.pathname)


@contextlib.contextmanager
def _preserve_sigint_handler() -> Iterator[None]:
    """Undo PySpark's SIGINT handler, which calls the JVM on the interrupted call's connection."""
    previous_handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is not previous_handler:
            signal.signal(signal.SIGINT, previous_handler)
