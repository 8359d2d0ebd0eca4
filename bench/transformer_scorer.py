"""Compares a transformer scorer on a GPU with one CPU core: `python -m bench.transformer_scorer`.

The model has BERT-base's size, as FineWeb-Edu's does, and random weights, so nothing is downloaded.
"""

import tempfile
import time

import numpy as np
import torch
import transformers

from filters.scorers import devices
from filters.scorers.transformer_model import TransformerModel

TEXT_COUNT = 3000
CPU_TEXT_COUNT = 40
WORDS = [f"word{index}" for index in range(30_000)]


def write_model(directory: str) -> None:
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocabulary).save_pretrained(directory)
    torch.manual_seed(0)
    config = transformers.BertConfig(num_labels=1)
    transformers.BertForSequenceClassification(config).save_pretrained(directory)


def generate_texts(rng: np.random.Generator) -> list[str]:
    """Half of the texts fill the context of 512 tokens."""
    word_counts = rng.lognormal(np.log(512), 1, TEXT_COUNT).astype(int)
    return [" ".join(WORDS[index] for index in rng.integers(len(WORDS), size=count)) for count in word_counts]


def measure_model(model: TransformerModel, label: str, texts: list[str]) -> np.ndarray:
    model.compute_logits(texts[:4])
    start_time = time.perf_counter()
    logits = model.compute_logits(texts)
    print(f"{label}: {len(texts) / (time.perf_counter() - start_time):.1f} documents/s")
    return logits


def main() -> None:
    rng = np.random.default_rng(0)
    texts = generate_texts(rng)
    with tempfile.TemporaryDirectory() as directory:
        write_model(directory)
        gpu_model = TransformerModel(directory, devices.select_device("cuda"))
        cpu_model = TransformerModel(directory, "cpu")
    logits = measure_model(gpu_model, torch.cuda.get_device_name(), texts)
    cpu_logits = measure_model(cpu_model, "One CPU core", texts[:CPU_TEXT_COUNT])
    difference = np.abs(logits[:CPU_TEXT_COUNT] - cpu_logits).max()
    print(f"Largest difference: {difference:.1e}. Standard deviation of the scores: {logits.std():.1e}")
    for size in (1, 50, 1000):
        rows = rng.permutation(TEXT_COUNT)[:size]
        subset_logits = gpu_model.compute_logits([texts[row] for row in rows])
        print(f"{size} shuffled texts: {np.count_nonzero(subset_logits != logits[rows])} scores differ")
    print(f"GPU memory: {torch.cuda.max_memory_reserved() / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
