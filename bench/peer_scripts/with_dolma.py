"""dolma's Bloom filter tags documents with 80% previously seen 5-grams. It writes only the tags."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import job

CONFIG = job.read_config()
BYTES_PER_WORD = 6


def build_dolma_config(paths: list[Path]) -> dict[str, Any]:
    directory = CONFIG.output_directory
    ngram_count = sum(path.stat().st_size for path in paths) // BYTES_PER_WORD
    return {
        "documents": list(map(str, paths)),
        "dedupe": {
            "name": "duplicates",
            "paragraphs": {
                "attribute_name": "duplicate",
                "by_ngram": {"ngram_length": 5, "stride": 0, "overlap_threshold": 0.8},
                "paragraph_separator": "<never-in-a-document>",
            },
        },
        "bloom_filter": {
            "file": str(directory / "bloom"),
            "read_only": False,
            "estimated_doc_count": ngram_count,
            "desired_false_positive_rate": 0.01,
        },
        "work_dir": {"input": str(directory / "in"), "output": str(directory / "out")},
        "processes": CONFIG.core_count,
    }


def main() -> None:
    document_directory = CONFIG.output_directory / "documents"
    document_directory.mkdir()
    for path in CONFIG.input_directory.iterdir():
        (document_directory / path.name).hardlink_to(path)
    nltk_directory = CONFIG.output_directory / "nltk"
    (nltk_directory / "tokenizers/punkt").mkdir(parents=True)  # otherwise dolma downloads it on import
    config_path = CONFIG.output_directory / "config.json"
    config_path.write_text(json.dumps(build_dolma_config(list(document_directory.iterdir()))))
    command = [Path(sys.executable).with_name("dolma"), "-c", config_path, "dedupe"]
    subprocess.run(command, check=True, env=os.environ | {"NLTK_DATA": str(nltk_directory)})
    attribute_paths = CONFIG.output_directory.glob("attributes/duplicates/*")
    records = (record for path in attribute_paths for record in job.read_jsonl(path))
    job.print_kept_count(sum(not record["attributes"].get("duplicate") for record in records))


if __name__ == "__main__":
    main()
