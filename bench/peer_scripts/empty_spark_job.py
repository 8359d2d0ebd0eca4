"""Starts crawlmill's Spark session, and runs one Arrow task per core and one shuffle without data."""

import sys
from pathlib import Path

from jobs.spark.session import get_local_core_count, start_session
from jobs.spark.settings import SparkSettings

with start_session(SparkSettings(), Path(sys.argv[1])) as spark:
    core_count = get_local_core_count()
    rows = spark.range(core_count, numPartitions=core_count)
    rows.mapInArrow(lambda batches: batches, "id long").repartition(core_count).collect()
