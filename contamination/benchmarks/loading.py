"""Loading of a run's benchmarks, and the choice of each one's n-gram size."""

import hashlib
import itertools
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from contamination.benchmarks import catalogue, file_selection, harness_tasks, hub, layouts, reader
from contamination.benchmarks.catalogue import BenchmarkSpec
from contamination.benchmarks.errors import prefix_errors
from contamination.benchmarks.examples import Benchmark, Example
from contamination.benchmarks.file_selection import BenchmarkFiles
from contamination.benchmarks.memory import MemoryBudget
from contamination.benchmarks.settings import BenchmarkSettings
from corpus import words
from corpus.errors import CrawlmillError, find_closest_names
from corpus.io import filesystem, remote
from corpus.readers.settings import InputSettings

MIN_NGRAM_SIZE = 8
MAX_NGRAM_SIZE = 13
VALID_NAME = re.compile(r"\w[\w.+-]{0,63}")  # used as a directory name
MAX_BENCHMARK_BYTES = 1 << 30  # a larger input is probably a corpus
READ_BYTES = 1 << 22
WORD_COUNT_BATCH_SIZE = 1000  # examples; bounds the memory for their word hashes


def load_benchmarks(settings_by_name: Mapping[str, BenchmarkSettings]) -> list[Benchmark]:
    """Return the benchmarks in the order of `settings_by_name`, with groups expanded."""
    expanded = _expand_groups(settings_by_name)
    requests = {
        name: hub.DownloadRequest(_get_downloadable_spec(name), settings.revision)
        for name, settings in expanded.items()
        if settings.path is None
    }
    # Paths are loaded first, so that a mistyped one fails before any download starts.
    benchmarks = {}
    budget = MemoryBudget()
    for name, settings in expanded.items():
        if settings.path is not None:
            benchmarks[name] = _load_benchmark(name, settings, _resolve_path(name, settings.path), budget)
    downloads = hub.download_benchmarks(list(requests.values()))
    for name, files in zip(requests, downloads, strict=True):
        benchmarks[name] = _load_benchmark(name, expanded[name], files, budget)
    return [benchmarks[name] for name in expanded]


def choose_ngram_size(example_lengths: np.ndarray) -> int:
    """Return the paper's N: the 5th-percentile example length, clamped to between 8 and 13."""
    fifth_percentile = np.sort(example_lengths)[len(example_lengths) // 20]
    return int(np.clip(fifth_percentile, MIN_NGRAM_SIZE, MAX_NGRAM_SIZE))


def _expand_groups(settings_by_name: Mapping[str, BenchmarkSettings]) -> dict[str, BenchmarkSettings]:
    """Replace each group with its members. A member that is also named explicitly keeps its settings."""
    expanded = {}
    name_counts = Counter(map(_get_canonical_name, settings_by_name))
    for name, settings in settings_by_name.items():
        _validate_entry(name, settings)
        if name_counts[_get_canonical_name(name)] > 1:
            raise CrawlmillError(f"Benchmark {name} is listed twice, in two spellings.\nRemove one of them.")
        members = catalogue.list_group_members(name)
        if not members:
            expanded[name] = settings
        elif (
            settings.path or settings.fields or settings.question or settings.revision or settings.whole_split
        ):
            raise CrawlmillError(
                f"{name} is a group of benchmarks, "
                "so it takes no path, fields, question, revision or whole_split.\n"
                f"Set them for a member, as in --benchmark {name} --benchmark {members[0]}=PATH."
            )
        else:
            expanded |= {member: settings for member in members if member not in name_counts}
    return expanded


def _get_canonical_name(name: str) -> str:
    spec = catalogue.find_spec(name)
    return spec.name if spec else catalogue.normalize_name(name)


def _validate_entry(name: str, settings: BenchmarkSettings) -> None:
    if not VALID_NAME.fullmatch(name) or name.endswith(".") or name.lower() == "summary.csv":
        raise CrawlmillError(
            f"{name[:80]!r} cannot name a benchmark, since it is used as a directory name.\n"
            "Use up to 64 letters, digits, `_`, `-` and `.`; pass a file as NAME=PATH."
        )
    if settings.path is not None and (settings.revision or not settings.path.strip()):
        problem = "both a path and a revision" if settings.revision else "an empty path"
        raise CrawlmillError(
            f"Benchmark {name} has {problem}.\nSet `path` to read a copy, or omit it to use the Hub."
        )


def _get_downloadable_spec(name: str) -> BenchmarkSpec:
    spec = catalogue.find_spec(name)
    if spec is None:
        specs = catalogue.load_catalogue()
        group_names = {group for entry in specs.values() for group in entry.groups}
        closest_name = find_closest_names(name.lower(), sorted({*specs, *group_names}))[0]
        raise CrawlmillError(
            f"There is no known benchmark {name}; the nearest is {closest_name}.\n"
            "`crawlmill benchmarks` lists them. Pass a custom benchmark as --benchmark NAME=PATH."
        )
    if not (spec.repo or spec.url):
        raise CrawlmillError(
            f"Benchmark {name} cannot be fetched: it is available only on request from its authors.\n"
            f"Pass your copy with --benchmark {name}=PATH."
        )
    return spec


def _resolve_path(name: str, path: str) -> BenchmarkFiles:
    url = filesystem.normalize_url(path)
    with prefix_errors(f"Benchmark {name}", url):
        urls = file_selection.resolve_files(url, catalogue.find_spec(name), name)
    return BenchmarkFiles(urls, location=urls[0] if len(urls) == 1 else url)


def _load_benchmark(
    name: str, settings: BenchmarkSettings, files: BenchmarkFiles, budget: MemoryBudget
) -> Benchmark:
    spec = catalogue.find_spec(name)
    is_gated = spec is not None and spec.is_gated
    with prefix_errors(f"Benchmark {name}", files.location):
        answer_urls = reader.find_answer_files(files.urls, spec)
        sha256 = _compute_checksum([*files.urls, *answer_urls.values()])
        sources = reader.read_examples(files.urls, answer_urls, spec, settings.fields, budget)
        if spec and spec.allow_custom and not layouts.find_layout(sources[0].record, spec):
            spec = None
            del sources
            sources = reader.read_examples(files.urls, {}, spec, settings.fields, MemoryBudget())
        texts = layouts.extract_texts([source.record for source in sources], spec, settings)
        ngram_size = _resolve_ngram_size(texts, spec, settings)
        default_task = texts.task or (spec.task if spec and not spec.subjects else name)
        examples = _build_examples(sources, texts, default_task)
        lm_eval_tasks = harness_tasks.list_task_templates(examples, spec, files, settings.whole_split)
    return Benchmark(
        name=name,
        examples=examples,
        n=ngram_size,
        characters=settings.unit == "characters",
        known=spec is not None,
        field_names=texts.field_names,
        guessed_fields=texts.guessed_fields,
        location=filesystem.redact_url(files.location),
        revision=files.commit,
        sha256=sha256,
        lm_eval_tasks=lm_eval_tasks,
        has_published_text=not is_gated if settings.publish_text is None else settings.publish_text,
    )


def _build_examples(
    sources: list[reader.ExampleRecord], texts: layouts.ExampleTexts, default_task: str
) -> list[Example]:
    return [
        Example(
            fields=row,
            question=texts.question_index,
            record=source.record,
            task=source.task or default_task,
            doc_id=source.doc_id,
            answers=tuple(options.answers),
            wrong_options=tuple(options.wrong_options),
        )
        for row, options, source in zip(texts.rows, texts.options, sources, strict=True)
    ]


def _resolve_ngram_size(
    texts: layouts.ExampleTexts, spec: BenchmarkSpec | None, settings: BenchmarkSettings
) -> int:
    """Return `settings.n`, else the catalogue's, else the paper's rule.

    Raises CrawlmillError if every example of a custom benchmark is too short to match.
    """
    batch_lengths = []
    for rows in itertools.batched(texts.rows, WORD_COUNT_BATCH_SIZE, strict=False):
        joined_texts = pa.array([" ".join(row) for row in rows], pa.large_string())
        word_hashes = words.hash_words(joined_texts, characters=settings.unit == "characters")
        batch_lengths.append(np.diff(word_hashes.offsets))
    example_lengths = np.concatenate(batch_lengths)
    ngram_size = settings.n or (spec and spec.n) or choose_ngram_size(example_lengths)
    min_length = min(ngram_size, MIN_NGRAM_SIZE)
    if spec is None and example_lengths.max() < min_length:
        raise CrawlmillError(
            f"nothing could be matched, since no example has {min_length} {settings.unit} "
            f"in {', '.join(texts.field_names)}.\nSet other `fields` or a lower `n`."
        )
    return ngram_size


def _compute_checksum(urls: list[str]) -> str:
    """Return the SHA-256 of the concatenated files, as `cat FILES | sha256sum` prints it."""
    digest = hashlib.sha256()
    total_bytes = 0
    for url in urls:
        with remote.open_raw(url, InputSettings()) as file:
            while chunk := file.read(READ_BYTES):
                digest.update(chunk)
                total_bytes += len(chunk)
                if total_bytes > MAX_BENCHMARK_BYTES:
                    raise CrawlmillError(
                        f"the files exceed {MAX_BENCHMARK_BYTES >> 20:,} MiB.\nPass only the scored split."
                    )
    return digest.hexdigest()
