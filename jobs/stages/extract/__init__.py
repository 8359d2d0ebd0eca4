"""Reads the input files into partitions, extracting the text of archived pages."""
