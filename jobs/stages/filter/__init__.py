"""The `filter` stage."""
