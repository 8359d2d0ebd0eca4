"""datatrove: a whole pipeline in the order of its FineWeb example, or that example's four rule filters."""

from typing import Any

import job
import numpy as np
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline import dedup, filters
from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter
from datatrove.pipeline.extractors import Trafilatura
from datatrove.pipeline.extractors.base import BaseExtractor
from datatrove.pipeline.readers import JsonlReader, WarcReader
from datatrove.pipeline.tokens import DocumentTokenizer
from datatrove.pipeline.writers import JsonlWriter
from datatrove.utils.text import ngrams, simplify_text
from datatrove.utils.word_tokenizers import load_word_tokenizer
from fasttext.FastText import _FastText
from resiliparse.extract.html2text import extract_plain_text

TIMEOUT_SECONDS = 600  # the default of one second drops pages on a busy machine
NGRAM_SIZE = 13
INDEX_BYTES_PER_DOCUMENT = 8
CONFIG = job.read_config()


class ResiliparseExtractor(BaseExtractor):
    name = "resiliparse"

    def __init__(self) -> None:
        super().__init__(TIMEOUT_SECONDS)

    def extract(self, text: str) -> str:
        return extract_plain_text(text, main_content=True)


class OfflineLanguageFilter(filters.LanguageFilter):
    """Uses the compressed language model from a wheel instead of downloading the full one."""

    def run(self, *args: Any, **kwargs: Any) -> Any:
        self.model._model = _FastText(str(CONFIG.language_model_path))
        return super().run(*args, **kwargs)


def get_output_path(name: str) -> str:
    return str(CONFIG.output_directory / name)


def run_steps(steps: list[Any], task_count: int = CONFIG.core_count) -> None:
    # datatrove skips the tasks that a log directory records as complete, so each call needs a new one.
    call_index = len(list(CONFIG.output_directory.glob("logs-*")))
    log_directory = get_output_path(f"logs-{call_index}")
    worker_count = min(task_count, CONFIG.core_count)
    LocalPipelineExecutor(steps, task_count, worker_count, log_directory, start_method="fork").run()


def create_benchmark_filter() -> NGramsDecontFilter:
    """datatrove's indexer reads benchmarks only through lighteval, so this writes the index file itself."""
    index_path = CONFIG.cache_directory / "ngrams/benchmark.index.hashes"
    index_path.parent.mkdir(exist_ok=True)
    step = NGramsDecontFilter(str(index_path.parent), NGramsDecontConfig(n_grams=NGRAM_SIZE))
    if not index_path.exists():
        hashes = set()
        for example in job.read_jsonl(CONFIG.benchmark_path):
            text = simplify_text(f"{example['question']} {example['answer']}", step.config.norm_config)
            words = step.tokenizer.word_tokenize(text)
            hashes.update(step.hash_func(" ".join(ngram)) for ngram in ngrams(words, NGRAM_SIZE))
        np.array(list(hashes), step.config.hash_config.np_descr).tofile(index_path)
    return step


def run_pipeline() -> int:
    """Return the number of documents that were tokenized."""
    text = get_output_path("text")
    signatures = get_output_path("signatures")
    buckets = get_output_path("buckets")
    clusters = get_output_path("clusters")
    minhash_config = dedup.MinhashConfig()
    if CONFIG.mode == "resiliparse":
        extractor = ResiliparseExtractor()
    else:
        extractor = Trafilatura(timeout=TIMEOUT_SECONDS, deduplicate=False)
    document_filters = [OfflineLanguageFilter("en"), filters.SamplerFilter(CONFIG.keep_fraction, seed=0)]
    reader = WarcReader(str(CONFIG.input_directory))
    run_steps([reader, extractor, *document_filters, JsonlWriter(text, compression=None)])
    run_steps([JsonlReader(text), dedup.MinhashDedupSignature(signatures, minhash_config)])
    bucket_step = dedup.MinhashDedupBuckets(signatures, buckets, config=minhash_config)
    run_steps([bucket_step], task_count=minhash_config.num_buckets)
    run_steps([dedup.MinhashDedupCluster(buckets, clusters, minhash_config)], task_count=1)
    tokenizer = DocumentTokenizer(
        get_output_path("tokens"), str(CONFIG.tokenizer_path), eos_token="<|endoftext|>", seed=0
    )
    run_steps([JsonlReader(text), dedup.MinhashDedupFilter(clusters), create_benchmark_filter(), tokenizer])
    index_paths = CONFIG.output_directory.glob("tokens/*.index")
    return sum(path.stat().st_size // INDEX_BYTES_PER_DOCUMENT for path in index_paths)


def run_rule_filters() -> int:
    """Return the number of documents that were kept."""
    steps = [
        JsonlReader(str(CONFIG.input_directory)),
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
        JsonlWriter(get_output_path("text"), compression=None),
    ]
    run_steps(steps)
    return sum(path.read_bytes().count(b"\n") for path in CONFIG.output_directory.glob("text/*"))


if __name__ == "__main__":
    load_word_tokenizer("eng").word_tokenize("Loaded once, before the workers are forked.")
    job.print_kept_count(run_rule_filters() if CONFIG.mode == "rules" else run_pipeline())
