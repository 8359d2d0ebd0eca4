import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# No test may reach an object store's real address or look for an instance's credentials.
os.environ.update(
    AWS_ACCESS_KEY_ID="made-up",
    AWS_SECRET_ACCESS_KEY="made-up",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    FSSPEC_GS='{"token": "anon"}',
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="true",
    AZURE_STORAGE_CONNECTION_STRING="AccountName=madeup;AccountKey=bWFkZS11cA==;BlobEndpoint=http://127.0.0.1:9",
)


@pytest.fixture(autouse=True)
def _clear_s3_clients():
    """fsspec caches its clients, and each keeps the endpoint of the test that created it."""
    if s3fs := sys.modules.get("s3fs"):
        for client_class in (s3fs.S3FileSystem, *s3fs.S3FileSystem.__subclasses__()):
            client_class.clear_instance_cache()


@pytest.fixture(scope="session")
def data():
    """Real pages, archives and benchmarks. They are not part of the repository."""
    directory = Path(os.environ.get("CRAWLMILL_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
    if not directory.is_dir():
        pytest.skip("no real data: set CRAWLMILL_TEST_DATA")
    return directory


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """The one session of all tests. Runs and commands in this process find it by themselves."""
    from jobs.spark.session import start_session
    from jobs.spark.settings import SparkSettings

    config = {"spark.sql.execution.arrow.pyspark.validateSchema.enabled": True}
    spark_settings = SparkSettings(master="local[2]", config=config)
    with start_session(spark_settings, tmp_path_factory.mktemp("spark")) as session:
        yield session


@pytest.fixture(scope="session")
def sample_run(spark, tmp_path_factory):
    """The output directory of a run on the bundled sample. Tests only read it."""
    from jobs import api

    out = tmp_path_factory.mktemp("sample") / "out"
    api.run(out, sample=True, spark=spark)
    return out
