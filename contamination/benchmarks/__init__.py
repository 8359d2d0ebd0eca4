"""Benchmark loading: the catalogue, Hub downloads, file selection and field extraction."""
