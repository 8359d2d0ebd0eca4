"""Comparison of evaluation scores on all, clean and dirty examples."""
