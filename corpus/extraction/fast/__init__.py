"""The fast extractor: segments a page into text blocks, classifies them, and renders the content blocks."""

from pathlib import Path

BUNDLED_WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
