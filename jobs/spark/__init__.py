"""Everything that touches Spark: the session, the task runner and progress reporting."""

# Allocations between garbage collections, in our own processes. Python's default slows imports by a quarter.
GC_THRESHOLD = 200_000
