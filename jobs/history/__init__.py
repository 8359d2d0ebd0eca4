"""Carries the benchmarks, cuts and dropped documents of earlier outputs into a command that reads them."""
