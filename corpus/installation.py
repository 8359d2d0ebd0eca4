"""The location of crawlmill's own source code."""

from pathlib import Path

PACKAGES = ("corpus", "filters", "dedup", "contamination", "jobs")
ROOT_DIRECTORY = Path(__file__).resolve().parents[1]  # contains PACKAGES
