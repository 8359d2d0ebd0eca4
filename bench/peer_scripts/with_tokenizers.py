"""The `tokenizers` library, version 1.0, applied to each document's text. The ids are discarded."""

import multiprocessing

import job
import orjson
import tokenizers

CONFIG = job.read_config()


def encode_chunk(chunk: job.Chunk) -> int:
    """Return the number of documents encoded."""
    texts = [orjson.loads(line)["text"] for line in chunk.iter_lines()]
    return len(TOKENIZER.encode_batch(texts, add_special_tokens=False, encode_special_tokens=True))


if __name__ == "__main__":
    tokenizers.set_max_threads(1)
    TOKENIZER = tokenizers.Tokenizer.from_file(str(CONFIG.tokenizer_path)).compile()  # workers inherit it
    with multiprocessing.get_context("fork").Pool(CONFIG.core_count) as pool:
        job.print_kept_count(sum(pool.imap_unordered(encode_chunk, job.list_chunks(CONFIG.input_directory))))
