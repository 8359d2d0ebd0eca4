"""Benchmarks, their n-gram index, cutting, clean/dirty splits and score comparison."""
