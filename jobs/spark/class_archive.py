"""Locates the class data sharing archive of Spark's classes, which halves Spark's start-up time.

`python -m jobs.class_archive` builds it inside the Python environment. The JVM validates an archive, and
starts without one that is invalid.
"""

import hashlib
import sys
from importlib import util
from pathlib import Path

ARCHIVE_DIRECTORY = Path(sys.prefix, "share", "crawlmill")


def get_jars_directory() -> Path:
    """Return PySpark's jars directory, without importing PySpark."""
    spec = util.find_spec("pyspark")
    return Path((spec and spec.origin) or "").with_name("jars")


def get_archive_path(java_home: Path) -> Path:
    """Return a path that changes whenever Java or Spark is replaced or reinstalled."""
    dependencies = [java_home / "lib/modules", get_jars_directory()]
    timestamps = [(str(path), path.stat().st_mtime_ns) for path in dependencies if path.exists()]
    digest = hashlib.sha256(repr(timestamps).encode()).hexdigest()
    return ARCHIVE_DIRECTORY / f"{digest[:16]}.jsa"


def get_java_options(java_home: Path) -> list[str]:
    """Return the JVM options that load the archive: none if it is missing, or empty after a failed build."""
    archive_path = get_archive_path(java_home)
    if archive_path.exists() and archive_path.stat().st_size:
        return [f"-XX:SharedArchiveFile={archive_path}"]
    return []
