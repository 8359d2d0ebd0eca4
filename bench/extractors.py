"""Compares the extractors' accuracy and CPU time on a directory of pages. See docs/extractor.md."""

import argparse
import itertools
import json
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import trafilatura
from resiliparse.extract.html2text import extract_plain_text
from resiliparse.parse.encoding import detect_encoding
from resiliparse.parse.html import HTMLTree
from threadpoolctl import threadpool_limits

from corpus.extraction.fast import labels, train
from corpus.extraction.fast.labels import LabelledPage, TrainingExample
from corpus.extraction.html_parser import parse_html
from corpus.extraction.text import extract_text, run_extractor
from corpus.words import hash_words

TextsByExtractor = dict[str, list[str]]

EXTRACTORS: dict[str, Callable[[bytes], str]] = {
    "fast": lambda html: extract_text(parse_html(html, None), "fast"),
    "auto": lambda html: extract_text(parse_html(html, None), "auto"),
    "trafilatura": lambda html: extract_text(parse_html(html, None), "trafilatura"),
    "trafilatura alone": lambda html: trafilatura.extract(html, include_comments=False) or "",
    "resiliparse": lambda html: extract_plain_text(
        HTMLTree.parse_from_bytes(html, detect_encoding(html)), main_content=True, list_bullets=False
    ),
}
# Each returns a page with about `count` elements.
PAGE_GENERATORS: dict[str, Callable[[int], bytes]] = {
    "paragraphs": lambda count: b"".join(b"<p>This is sentence %d of many.</p>" % n for n in range(count)),
    "links in one paragraph": lambda count: b"<p>" + b'<a href="/">a link</a> and ' * count,
    "table cells": lambda count: b"<table>" + (b"<tr>" + b"<td>a cell" * 19) * (count // 20),
    "240 levels deep": lambda count: (b"<div>Some words." * 240 + b"</div>" * 240) * (count // 240),
}
BATCH_PAGES = 100
REPEAT_COUNT = 5


def count_ngrams(text: str) -> Counter[int]:
    return Counter(labels.hash_ngrams(hash_words(pa.array([text])).hashes).tolist())


def compute_ngram_f1(text: str, truth: str) -> float:
    actual = count_ngrams(text)
    expected = count_ngrams(truth)
    return 2 * (actual & expected).total() / (actual.total() + expected.total() or 1)


def compute_snippet_f1(pages: list[LabelledPage], texts: list[str]) -> float:
    """Return the F1 over all the pages' `must_have` and `must_not_have` snippets."""

    def count_contained(snippets: Sequence[str], text: str) -> int:
        normalized_text = " ".join(text.split())
        return sum(" ".join(snippet.split()) in normalized_text for snippet in snippets)

    true_positives = 0
    false_positives = 0
    required_count = 0
    for page, text in zip(pages, texts, strict=True):
        true_positives += count_contained(page.must_have or (), text)
        false_positives += count_contained(page.must_not_have or (), text)
        required_count += len(page.must_have or ())
    return 2 * true_positives / (true_positives + false_positives + required_count)


def compute_f1(pages: list[LabelledPage], texts: list[str]) -> float:
    """Return the mean 4-gram F1 if every page has a ground-truth text, and otherwise the snippet F1."""
    if not all(page.truth for page in pages):
        return compute_snippet_f1(pages, texts)
    return float(
        np.mean([compute_ngram_f1(text, page.truth) for page, text in zip(pages, texts, strict=True)])
    )


def time_extractors(pages: list[LabelledPage]) -> TextsByExtractor:
    """Print the CPU times and return the texts. Batches are interleaved, so load affects all equally."""
    texts: TextsByExtractor = defaultdict(list)
    seconds: dict[str, float] = defaultdict(float)
    for extractor in EXTRACTORS.values():
        extractor(b"<p>Imports and compilation are not timed.</p>")
    for batch in itertools.batched(pages, BATCH_PAGES, strict=False):
        for name, extractor in EXTRACTORS.items():
            start_time = time.process_time()
            texts[name] += [extractor(page.html) for page in batch]
            seconds[name] += time.process_time() - start_time
    mean_kilobytes = np.mean([len(page.html) for page in pages]) / 1000
    print(f"{len(pages):,} pages of {mean_kilobytes:.0f} kB on average")
    for name, total_seconds in seconds.items():
        page_milliseconds = 1000 * total_seconds / len(pages)
        print(
            f"{name}: {page_milliseconds:.2f} ms per page, {total_seconds / seconds['fast']:.2f} times fast's"
        )
    return texts


def extract_held_out(
    pages: list[LabelledPage], examples: list[TrainingExample], folds: Sequence[Hashable]
) -> TextsByExtractor:
    """Return each page's texts from a model trained without any host of that page's fold.

    Prints the fraction of the pages whose `auto` text comes from trafilatura.
    """
    fallback_count = 0
    texts = {extractor: [""] * len(pages) for extractor in ("fast", "auto")}
    for test_fold in dict.fromkeys(folds):
        test_indices = [index for index, fold in enumerate(folds) if fold == test_fold]
        test_hosts = {pages[index].host for index in test_indices}
        model = train.fit_model([example for example in examples if example.host not in test_hosts])
        for index, extractor in itertools.product(test_indices, texts):
            extraction = run_extractor(parse_html(pages[index].html, None), extractor, model)
            texts[extractor][index] = extraction.text
            fallback_count += extraction.extractor == "trafilatura"
    print(f"auto uses trafilatura for {fallback_count:,} pages ({fallback_count / len(pages):.1%})")
    return texts


def print_accuracy(pages: list[LabelledPage], texts_by_extractor: TextsByExtractor) -> None:
    indices_by_group = defaultdict(list)
    for index, page in enumerate(pages):
        indices_by_group[page.dataset].append(index)
        if page.page_type and page.truth:
            indices_by_group[f"{page.dataset}: {page.page_type}"].append(index)
    print("", "Set", "Pages", *texts_by_extractor, "", sep=" | ")
    for group, indices in sorted(indices_by_group.items()):
        group_pages = [pages[index] for index in indices]
        scores = [
            compute_f1(group_pages, [texts[index] for index in indices])
            for texts in texts_by_extractor.values()
        ]
        print("", group, len(indices), *(f"{score:.3f}" for score in scores), "", sep=" | ")


def print_scaling() -> None:
    """Print the fast extractor's time per element, which is constant if it scales linearly."""
    for name, generate_page in PAGE_GENERATORS.items():
        cells = []
        for element_count in (3_000, 12_000, 48_000):
            html = generate_page(element_count)
            EXTRACTORS["fast"](html)
            start_time = time.process_time()
            for _ in range(REPEAT_COUNT):
                EXTRACTORS["fast"](html)
            page_seconds = (time.process_time() - start_time) / REPEAT_COUNT
            cells.append(f"{page_seconds / element_count * 1e6:.2f} at {element_count:,}")
        print(f"{name}, microseconds per element:", ", ".join(cells))


def write_texts(path: Path, pages: list[LabelledPage], texts_by_extractor: TextsByExtractor) -> None:
    with path.open("w") as file:
        for index, page in enumerate(pages):
            page_texts = {name: texts[index] for name, texts in texts_by_extractor.items()}
            print(json.dumps({"url": page.url} | page_texts), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, help="a directory of Parquet files")
    parser.add_argument("--folds", type=int, help="also cross-validate by host")
    parser.add_argument("--unseen-sets", action="store_true", help="also train without each set in turn")
    parser.add_argument("--texts", type=Path, help="write every page's texts to this JSON Lines file")
    args = parser.parse_args()
    all_pages = list(labels.read_labelled_pages(args.pages))
    all_texts = time_extractors(all_pages)
    print_scaling()
    if args.texts:
        write_texts(args.texts, all_pages, all_texts)
    is_labelled = [page.is_labelled for page in all_pages]
    pages = list(itertools.compress(all_pages, is_labelled))
    print_accuracy(
        pages, {name: list(itertools.compress(texts, is_labelled)) for name, texts in all_texts.items()}
    )
    if not (args.folds or args.unseen_sets):
        return
    examples = [example for page in pages for example in labels.build_examples(page)]
    if args.folds:
        folds = [train.assign_fold(page.host, args.folds, "test") for page in pages]
        print("Unseen sites")
        print_accuracy(pages, extract_held_out(pages, examples, folds))
    if args.unseen_sets:
        datasets = [page.dataset for page in pages]
        print("Unseen sets")
        print_accuracy(pages, extract_held_out(pages, examples, datasets))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
