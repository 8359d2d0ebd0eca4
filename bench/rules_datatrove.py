"""Runs datatrove's filters for bench/rules.py, in datatrove's environment: TEXTS.json RESULTS.json."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from datatrove.data import Document
from datatrove.pipeline import filters


def apply_filters(steps: list[Any], texts: list[str]) -> dict[str, Any]:
    """Return the fields of DatatroveResult in bench/rules.py."""
    reasons = []
    output_texts = []
    start_time = time.process_time()
    for text in texts:
        document = Document(text, "")
        results = (step.filter(document) for step in steps)  # each is True or (False, reason)
        reasons.append(next((result[1] for result in results if result is not True), None))
        output_texts.append(document.text)
    return {"reasons": reasons, "texts": output_texts, "seconds": time.process_time() - start_time}


def main() -> None:
    texts_path, results_path = map(Path, sys.argv[1:])
    texts = json.loads(texts_path.read_text())
    repetition = filters.GopherRepetitionFilter()
    quality = filters.GopherQualityFilter()
    fineweb = filters.FineWebQualityFilter()
    steps_by_rule_set = {
        "gopher_repetition": [repetition],
        "gopher_quality": [quality],
        "c4": [filters.C4QualityFilter()],
        "fineweb": [fineweb],
        "all": [repetition, quality, filters.C4QualityFilter(filter_no_terminal_punct=False), fineweb],
    }
    apply_filters([quality], ["Loading spaCy is not timed."])
    results = {rule_set: apply_filters(steps, texts) for rule_set, steps in steps_by_rule_set.items()}
    results_path.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
