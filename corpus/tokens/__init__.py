"""Tokenization, packing into fixed-length sequences, and trainers' file formats."""
