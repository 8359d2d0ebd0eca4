"""Generates a seeded JSONL corpus of any size from real texts, for measuring speed and never quality.

    python -m bench.made_text OUT TEXTS... --megabytes 2000 --files 8

Each document is a real one whose less frequent words are replaced by words of similar frequency. Lengths,
lines, punctuation and repetition are preserved, but few 5-grams. One in ten is an exact or near duplicate.
"""

import argparse
import contextlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import cycle
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa

from corpus.jit import get_string_buffers, jit_kernel, mix_hash
from corpus.readers.records import read_records

WORD_PATTERN = re.compile(r"([^\W\d_]+)")
PRESERVED_WORD_COUNT = 60  # per letter case. They include the stop words that the rule filters require.
DUPLICATE_FRACTION = 0.1
CONTAMINATED_FRACTION = 1e-4
MAX_DUPLICATE_CANDIDATES = 20_000


def read_texts(paths: Iterable[Path]) -> Iterator[str]:
    """Yield the `text` field of Parquet or JSONL files."""
    for path in paths:
        yield from (record["text"] for record in read_records(str(path)))


def generate_variants(texts: Iterable[str], rng: np.random.Generator) -> Iterator[str]:
    """Yield an infinite stream of distinct documents, each with the structure of one of `texts`."""
    # Words have the odd indices, and the separators between them the even indices.
    tokenized_texts = [WORD_PATTERN.split(text) for text in texts]
    word_counts = Counter(word for tokens in tokenized_texts for word in tokens[1::2])
    # Lowercase words precede capitalized words, and each group is in descending frequency.
    sorted_words = sorted(word_counts, key=lambda word: (word[0].isupper(), -word_counts[word]))
    lowercase_count = sum(not word[0].isupper() for word in sorted_words)
    separators = sorted({separator for tokens in tokenized_texts for separator in tokens[::2]})
    id_by_token = {token: token_id for token_id, token in enumerate([*sorted_words, *separators])}
    token_bytes, token_offsets = get_string_buffers(pa.array(list(id_by_token)))
    templates = [
        np.array([id_by_token[token] for token in tokens]) for tokens in tokenized_texts if len(tokens) > 1
    ]
    while True:
        seed = int(rng.integers(1 << 62))
        token_ids = _replace_words(templates[seed % len(templates)], seed, lowercase_count, len(sorted_words))
        yield _join_tokens(token_ids, token_bytes, token_offsets).tobytes().decode()


@jit_kernel
def _replace_words(token_ids: np.ndarray, seed: int, lowercase_count: int, word_count: int) -> np.ndarray:
    """Return `token_ids` with the rank of each word scaled by a hash of `seed` and that word, 0.5 to 1.3."""
    new_ids = token_ids.copy()
    for index in range(1, len(token_ids), 2):
        is_lowercase = token_ids[index] < lowercase_count
        group_start = 0 if is_lowercase else lowercase_count
        group_size = lowercase_count if is_lowercase else word_count - lowercase_count
        rank = token_ids[index] - group_start
        if rank >= PRESERVED_WORD_COUNT:
            random_bits = np.int64(mix_hash(np.uint64(seed + token_ids[index])) >> np.uint64(32))
            new_rank = PRESERVED_WORD_COUNT + int(rank * (0.5 + 0.8 * random_bits / 2**32))
            new_ids[index] = group_start + (new_rank if new_rank < group_size else new_rank % group_size)
    return new_ids


@jit_kernel
def _join_tokens(token_ids: np.ndarray, token_bytes: np.ndarray, token_offsets: np.ndarray) -> np.ndarray:
    text = np.empty((token_offsets[token_ids + 1] - token_offsets[token_ids]).sum(), np.uint8)
    length = 0
    for token_id in token_ids:
        for offset in range(token_offsets[token_id], token_offsets[token_id + 1]):
            text[length] = token_bytes[offset]
            length += 1
    return text


def add_duplicates_and_examples(
    documents: Iterable[str], examples: list[str], rng: np.random.Generator
) -> Iterator[str]:
    """Yield `documents`, with some replaced by duplicates and some followed by a benchmark example."""
    candidates: list[str] = []
    for text in documents:
        random_value = rng.random()
        if candidates and random_value < DUPLICATE_FRACTION:
            original = candidates[rng.integers(len(candidates))]
            is_exact = random_value < DUPLICATE_FRACTION / 2
            yield original if is_exact else original[: len(original) * 97 // 100] + text[:20]
            continue
        if examples and random_value > 1 - CONTAMINATED_FRACTION:
            text += "\n" + examples[rng.integers(len(examples))]
        candidates.append(text)
        if len(candidates) > MAX_DUPLICATE_CANDIDATES:
            candidates[rng.integers(MAX_DUPLICATE_CANDIDATES)] = candidates.pop()
        yield text


def generate_documents(texts: Iterable[str], benchmark: Path | None = None, seed: int = 0) -> Iterator[str]:
    rng = np.random.default_rng(seed)
    records = read_records(str(benchmark)) if benchmark else ()
    examples = [f"{record['question']}\n{record['answer']}" for record in records]
    return add_duplicates_and_examples(generate_variants(texts, rng), examples, rng)


def write_documents(
    directory: Path, documents: Iterable[str], file_count: int, max_megabytes: float = math.inf
) -> None:
    """Write `documents` round-robin to `file_count` JSONL files, stopping at `max_megabytes` in total."""
    directory.mkdir(parents=True, exist_ok=True)
    paths = [directory / f"{index:05}.jsonl" for index in range(file_count)]
    written_bytes = 0
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(path.open("wb")) for path in paths]
        for index, (text, file) in enumerate(zip(documents, cycle(files))):
            written_bytes += file.write(orjson.dumps({"id": str(index), "text": text}) + b"\n")
            if written_bytes >= max_megabytes * 1e6:
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path, help="the output directory")
    parser.add_argument("texts", type=Path, nargs="+", help="JSONL or Parquet files with `text`")
    parser.add_argument("--megabytes", type=float, default=2000)
    parser.add_argument("--files", type=int, default=8)
    parser.add_argument(
        "--benchmark", type=Path, help="JSONL with `question` and `answer`, added to 1 document in 10,000"
    )
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    documents = generate_documents(read_texts(args.texts), args.benchmark, args.seed)
    write_documents(args.out, documents, args.files, args.megabytes)


if __name__ == "__main__":
    main()
