"""Compares runs, samples their documents, and forecasts what a new run would reuse."""
