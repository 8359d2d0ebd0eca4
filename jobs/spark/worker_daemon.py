"""Runs PySpark's worker daemon for a local run, with a faster import path and single-threaded libraries."""

import gc
import os
import sys

from jobs.spark import GC_THRESHOLD

if __name__ == "__main__":
    # Spark puts PySpark's zip files first. Bytecode is not cached for a zip, so each worker would compile it.
    sys.path[:] = [path for path in sys.path if not path.endswith((".zip", ".jar"))]
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ[name] = "1"  # there is one worker per core
    gc.set_threshold(GC_THRESHOLD)

    from pyspark.daemon import manager

    manager()
