"""The recipe table `[spark]`."""

from pydantic import Field

from corpus.settings import Settings


class SparkSettings(Settings):
    master: str | None = Field(default=None, min_length=1)
    """The Spark master URL, such as `local[4]` or `spark://host:7077`. By default, this machine's cores.
    It is ignored under spark-submit, which has `--master`."""

    config: dict[str, str | int | float | bool] = Field(default_factory=dict)
    """Spark properties, such as `"spark.driver.memory" = "2g"`. Those passed to spark-submit take
    precedence."""
