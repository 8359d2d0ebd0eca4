"""The dedup stage on Spark.

Documents stay in their partition group; only ranks and hashes are shuffled:

    groups -digests-> exact duplicates -> groups -bands-> collisions -> groups -members-> ...
    groups -shingle counts-> frequencies -> groups -members-> ...   (later rounds, for oversized buckets)

    ... buckets -pairs, pivots-> groups -requests-> groups -shingles-> groups (edges) -> resolution

A group sends a bounded number of rows for any one digest or bucket, so no task receives a whole cluster.
Each group stores its intermediate tables in scratch files, for later steps and rounds.
"""
