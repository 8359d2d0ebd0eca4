"""A minimal rensa loop: parallel 5-gram hashing, signatures and LSH, without verification or output."""

import multiprocessing
from pathlib import Path

import job
import numpy as np
import orjson
from rensa import RMinHash, RMinHashLSH

CONFIG = job.read_config()
SHINGLE_SIZE = 5
PERMUTATION_COUNT = 128
BAND_COUNT = 16
THRESHOLD = 0.8
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_shingles(chunk: job.Chunk) -> tuple[Path, np.ndarray]:
    """Return a file of the chunk's shingle hashes, which is faster than a pipe, and the documents' offsets.

    Forked workers share Python's hash seed, so their hashes are comparable.
    """
    hashes_by_document = [np.empty(0, np.uint64)]  # makes the first offset 0
    for line in chunk.iter_lines():
        words = orjson.loads(line)["text"].encode().lower().split()
        word_hashes = np.fromiter(map(hash, words), np.int64, len(words)).view(np.uint64)
        shingle_hashes = word_hashes[: max(1, len(words) - SHINGLE_SIZE + 1)]
        for shift in range(1, min(SHINGLE_SIZE, len(words))):
            shingle_hashes = (
                shingle_hashes * HASH_MULTIPLIER + word_hashes[shift : shift + len(shingle_hashes)]
            )
        hashes_by_document.append(shingle_hashes)
    path = CONFIG.output_directory / chunk.name
    np.concatenate(hashes_by_document).tofile(path)
    return path, np.cumsum(list(map(len, hashes_by_document)), dtype=np.uint64)


def main() -> None:
    index = RMinHashLSH(THRESHOLD, PERMUTATION_COUNT, BAND_COUNT)
    read_count = 0
    removed_count = 0
    with multiprocessing.get_context("fork").Pool(CONFIG.core_count) as pool:
        for path, offsets in pool.imap(hash_shingles, job.list_chunks(CONFIG.input_directory)):
            hashes = np.fromfile(path, np.uint64)
            path.unlink()
            signatures = RMinHash.digest_matrix_from_flat_token_hashes(hashes, offsets, PERMUTATION_COUNT, 1)
            removed_count += sum(index.insert_matrix_and_query_duplicate_flags(signatures, read_count))
            read_count += len(offsets) - 1
    job.print_kept_count(read_count - removed_count)


if __name__ == "__main__":
    main()
