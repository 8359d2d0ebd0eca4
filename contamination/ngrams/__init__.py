"""The n-gram matcher: an index of the benchmarks, and the scan that counts its matches in a corpus."""
