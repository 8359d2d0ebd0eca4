"""`crawlmill update`: applies block lists and benchmarks to a finished run, in place."""
