"""Removal of benchmark text from documents."""
