"""Readers for WARC, WET and ARC files, and the file lists of Common Crawl."""
