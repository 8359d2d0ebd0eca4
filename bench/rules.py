"""Compares the rule filters' decisions and speed with datatrove's, on the text of real English pages.

    python bench/rules.py PAGES_DIRECTORY --datatrove DATATROVE_ENV/bin/python --work DIRECTORY

PAGES_DIRECTORY contains Parquet files with `html` and `language`. The extracted texts and datatrove's
results take minutes to compute, so they are cached in the --work directory.
"""

import argparse
import json
import subprocess
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import trafilatura

from corpus.schema import to_bool_array
from filters.heuristics.rule_sets import apply_rules
from filters.heuristics.settings import C4Settings, FineWebSettings, RuleSettings
from filters.pii import mask_pii
from filters.settings import MaskSettings

FINEWEB_RECIPE_PATH = Path(__file__).parents[1] / "jobs/planning/recipes/fineweb.toml"
ALL_RULE_SETS = ["gopher_repetition", "gopher_quality", "c4", "fineweb"]
REPEAT_COUNT = 5


class DatatroveResult(TypedDict):
    """The output of rules_datatrove.py for one rule set."""

    reasons: list[str | None]
    texts: list[str]
    seconds: float


def extract_english_texts(directory: Path) -> list[str]:
    texts = []
    for path in sorted(directory.glob("*.parquet")):
        for page in pq.read_table(path, columns=["html", "language"]).to_pylist():
            if page["language"] == "en":
                texts.append(trafilatura.extract(page["html"], deduplicate=False))
    return [text for text in texts if text]


def build_datatrove_settings(rule_set: str, split_punctuation: bool) -> RuleSettings:
    """Return the settings that equal datatrove's for `rule_set`, which may be "all"."""
    return RuleSettings(
        use=ALL_RULE_SETS if rule_set == "all" else [rule_set],
        split_punctuation=split_punctuation,
        c4=C4Settings(min_line_words=3, min_sentences=5, final_punctuation=rule_set != "all"),
        fineweb=FineWebSettings(max_repeated_line_characters=0.01),
    )


def time_function[Result](function: Callable[..., Result], *arguments: Any) -> tuple[Result, float]:
    """Return the result and the median CPU seconds, excluding a first call that may compile."""
    result = function(*arguments)
    seconds = []
    for _ in range(REPEAT_COUNT):
        start_time = time.process_time()
        function(*arguments)
        seconds.append(time.process_time() - start_time)
    return result, float(np.median(seconds))


def print_comparison(texts: pa.Array, datatrove_results: dict[str, DatatroveResult]) -> None:
    megabytes = texts.nbytes / 1e6
    print(f"{len(texts)} documents, {megabytes:.1f} MB. Speeds are in MB per CPU second.")
    print("set                split  agree  same text  kept  datatrove kept   MB/s  datatrove MB/s")
    for rule_set, datatrove in datatrove_results.items():
        datatrove_keeps = np.array([reason is None for reason in datatrove["reasons"]])
        for split_punctuation in (True, False):
            settings = build_datatrove_settings(rule_set, split_punctuation)
            (reasons, output_texts), seconds = time_function(apply_rules, texts, settings)
            keeps = to_bool_array(reasons.is_null())
            text_pairs = zip(output_texts.to_pylist(), datatrove["texts"], strict=True)
            is_same_text = np.array([text == datatrove_text for text, datatrove_text in text_pairs])
            print(
                f"{rule_set:18} {split_punctuation!s:5} {np.mean(keeps == datatrove_keeps):6.1%}"
                f" {is_same_text[keeps & datatrove_keeps].mean():10.1%}"
                f" {keeps.mean():5.0%} {datatrove_keeps.mean():15.0%}"
                f" {megabytes / seconds:6.0f} {megabytes / datatrove['seconds']:15.2f}"
            )
    recipe_settings = RuleSettings(**tomllib.loads(FINEWEB_RECIPE_PATH.read_text())["rules"])
    (reasons, _), seconds = time_function(apply_rules, texts, recipe_settings)
    print(f"the fineweb recipe: {megabytes / seconds:.0f} MB/s, keeps {reasons.null_count / len(texts):.0%}")
    (_, masked_counts), seconds = time_function(mask_pii, texts, MaskSettings())
    print(f"masking: {megabytes / seconds:.0f} MB/s, {masked_counts}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pages", type=Path)
    parser.add_argument("--datatrove", required=True, help="the Python of datatrove's environment")
    parser.add_argument("--work", type=Path, required=True, help="the cache directory")
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    texts_path = args.work / "texts.json"
    results_path = args.work / "datatrove.json"
    if not texts_path.exists():
        texts_path.write_text(json.dumps(extract_english_texts(args.pages)))
    if not results_path.exists():
        script = Path(__file__).with_name("rules_datatrove.py")
        subprocess.run([args.datatrove, "-I", script, texts_path, results_path], check=True)
    print_comparison(pa.array(json.loads(texts_path.read_text())), json.loads(results_path.read_text()))


if __name__ == "__main__":
    main()
