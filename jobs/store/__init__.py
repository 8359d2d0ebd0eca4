"""The output directory: checkpoints and partitions in work/, published files, and the lock."""
