"""What a session's configuration says about its cluster: the Spark version and the number of cores."""

import re
from collections.abc import Mapping
from pathlib import Path

from corpus.errors import CrawlmillError

MIN_SPARK_VERSION = (4, 1)  # which added DataFrame.repartitionById
UNKNOWN_CORE_COUNT = 64  # assumed under Spark Connect, and under dynamic allocation without a maximum

CORE_SETTINGS = (
    "spark.dynamicAllocation.enabled",
    "spark.dynamicAllocation.maxExecutors",
    "spark.executor.instances",
    "spark.executor.cores",
    "spark.cores.max",
)


def check_spark_version(version: str) -> None:
    if _parse_version(version) < MIN_SPARK_VERSION:
        minimum = ".".join(map(str, MIN_SPARK_VERSION))
        raise CrawlmillError(
            f"This is Spark {version}, and crawlmill needs {minimum} or later.\n"
            "Upgrade it, or submit with the environment's own spark-submit, as docs/clusters.md shows."
        )


def check_spark_home(spark_home: str, pyspark_version: str) -> None:
    """Raise CrawlmillError if PySpark would launch the jars of another feature release."""
    for path in Path(spark_home, "jars").glob("spark-core_*.jar"):
        version = path.stem.split("-", 2)[2]
        if _parse_version(version) != _parse_version(pyspark_version):
            raise CrawlmillError(
                f"SPARK_HOME is {spark_home}, which has Spark {version}, but PySpark is {pyspark_version}.\n"
                "Unset SPARK_HOME, or run jobs/crawl_snapshot.py with that installation's spark-submit."
            )


def estimate_core_count(settings: Mapping[str, str], registered_core_count: int | None) -> int:
    """Return the cores that a job can grow to. At start-up, few or no executors have registered.

    `settings` has those of CORE_SETTINGS that are set. `registered_core_count` is None under Spark Connect.
    """
    is_dynamic = settings.get("spark.dynamicAllocation.enabled", "").lower() == "true"
    count_setting = "spark.dynamicAllocation.maxExecutors" if is_dynamic else "spark.executor.instances"
    limits = []
    if count_setting in settings:
        limits.append(int(settings[count_setting]) * int(settings.get("spark.executor.cores", 1)))
    if "spark.cores.max" in settings:
        limits.append(int(settings["spark.cores.max"]))
    default_count = UNKNOWN_CORE_COUNT if is_dynamic or registered_core_count is None else 1
    return max(registered_core_count or 1, min(limits, default=default_count))


def _parse_version(version: str) -> tuple[int, ...]:
    """Return the major and minor version. Vendors append suffixes, as in 4.1.1-amzn-0."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))
