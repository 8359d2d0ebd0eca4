"""fastText scores documents and writes the highest-scoring ones. Small unigram vectors are its fastest."""

import itertools
import multiprocessing

import fasttext
import job
import numpy as np
import orjson

CONFIG = job.read_config()
MODEL_PATH = CONFIG.cache_directory / "fasttext.bin"
THRESHOLD_PATH = CONFIG.cache_directory / "fasttext-threshold.txt"


def parse_text(line: bytes) -> str:
    """Return the document's text without newlines, which fastText rejects."""
    return orjson.loads(line)["text"].replace("\n", " ")


def score_document(model: fasttext.FastText._FastText, line: bytes) -> float:
    (label,), (probability,) = model.predict(parse_text(line))
    return probability if label == "__label__1" else 1 - probability


def train_model() -> None:
    """Train on arbitrary labels, which do not affect the speed. The threshold keeps `keep_fraction`."""
    all_lines = (line for chunk in job.list_chunks(CONFIG.training_directory) for line in chunk.iter_lines())
    lines = list(itertools.islice(all_lines, 10_000))
    examples_path = MODEL_PATH.with_suffix(".txt")
    examples_path.write_text("".join(f"__label__{len(line) % 2} {parse_text(line)}\n" for line in lines[::2]))
    # With one thread, training can diverge to NaN.
    model = fasttext.train_supervised(str(examples_path), dim=16, epoch=2, thread=12, verbose=0)
    model.save_model(str(MODEL_PATH))
    held_out_scores = [score_document(model, line) for line in lines[1::2]]
    THRESHOLD_PATH.write_text(str(np.quantile(held_out_scores, 1 - CONFIG.keep_fraction)))


def filter_chunk(chunk: job.Chunk) -> int:
    """Write the chunk's kept documents, and return their count."""
    kept_lines = [line for line in chunk.iter_lines() if score_document(MODEL, line) >= THRESHOLD]
    (CONFIG.output_directory / chunk.name).write_bytes(b"".join(kept_lines))
    return len(kept_lines)


if __name__ == "__main__":
    if not THRESHOLD_PATH.exists():
        train_model()
    # The forked workers inherit these.
    MODEL = fasttext.load_model(str(MODEL_PATH))
    THRESHOLD = float(THRESHOLD_PATH.read_text())
    with multiprocessing.get_context("fork").Pool(CONFIG.core_count) as pool:
        job.print_kept_count(sum(pool.imap_unordered(filter_chunk, job.list_chunks(CONFIG.input_directory))))
