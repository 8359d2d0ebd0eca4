import pytest

from corpus.errors import CrawlmillError
from jobs.spark.cluster import UNKNOWN_CORE_COUNT, check_spark_home, check_spark_version, estimate_core_count

DYNAMIC = {"spark.dynamicAllocation.enabled": "true", "spark.executor.cores": "8"}


@pytest.mark.parametrize(
    ("settings", "registered_core_count", "expected"),
    [
        ({}, 16, 16),
        ({}, None, UNKNOWN_CORE_COUNT),
        (DYNAMIC, 2, UNKNOWN_CORE_COUNT),
        (DYNAMIC | {"spark.dynamicAllocation.maxExecutors": "125"}, 2, 1000),
        (DYNAMIC | {"spark.dynamicAllocation.maxExecutors": "125", "spark.cores.max": "40"}, 2, 40),
        ({"spark.executor.instances": "50", "spark.executor.cores": "8"}, 2, 400),
    ],
)
def test_the_core_count_includes_executors_that_have_not_registered(
    settings, registered_core_count, expected
):
    assert estimate_core_count(settings, registered_core_count) == expected


def test_an_unsupported_spark_version_is_named():
    check_spark_version("4.1.1-amzn-0")
    check_spark_version("4.10.0")
    with pytest.raises(CrawlmillError, match=r"Spark 4\.0\.1, and crawlmill needs 4\.1"):
        check_spark_version("4.0.1")


def test_a_spark_home_of_another_release_is_named(tmp_path):
    (tmp_path / "jars").mkdir()
    (tmp_path / "jars/spark-core_2.13-4.1.1-amzn-0.jar").touch()
    check_spark_home(str(tmp_path), "4.1.2")
    with pytest.raises(CrawlmillError, match=r"Spark 4\.1\.1-amzn-0, but PySpark is 4\.3\.0"):
        check_spark_home(str(tmp_path), "4.3.0")
