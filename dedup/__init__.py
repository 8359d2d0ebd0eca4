"""Near-duplicate detection: MinHash signatures, LSH candidate pairs, exact Jaccard and resolution."""
