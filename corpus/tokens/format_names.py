"""The keys of EXPORT_FORMATS, in a module that the CLI can import without loading NumPy or Arrow."""

from typing import Literal

FormatName = Literal["megatron", "nanogpt", "llmc", "nanotron", "mds", "jsonl"]
