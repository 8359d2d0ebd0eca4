"""The tasks of lm-evaluation-harness in which a benchmark's doc_ids identify the same examples.

A task template is a task's name, with SUBJECT where the benchmark has one task per subject.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from contamination.benchmarks import harness
from contamination.benchmarks.catalogue import SUBJECT, BenchmarkSpec
from contamination.benchmarks.examples import Example
from contamination.benchmarks.file_selection import BenchmarkFiles

FINGERPRINT_LENGTH = 16
OUT_OF_RANGE_DOC_ID = 999_999_999


def list_task_templates(
    examples: Sequence[Example], spec: BenchmarkSpec | None, files: BenchmarkFiles, whole_split: bool
) -> tuple[str, ...]:
    """Return the templates of the tasks that score `examples`, starting with that of `Example.task`.

    Returns () unless the examples are known to be the whole scored split in the harness's order.
    `whole_split` is the user's assertion that they are.
    """
    example_counts = Counter(example.task for example in examples)
    template = spec.find_task_template(example_counts) if spec else None
    is_log = any(map(harness.parse_task_name, files.urls))
    if not whole_split:
        if spec and template and example_counts.keys() != set(spec.list_tasks(template)):
            return ()
        if is_log:
            whole_split = example_counts == harness.read_split_sizes(files.urls)
        elif spec and template:
            whole_split = files.commit is not None or spec.fingerprint == compute_fingerprint(examples)
        if not whole_split:
            return ()
    if not (spec and template):
        return tuple(example_counts) if len(example_counts) == 1 else (SUBJECT,)
    variants = [variant for variant in spec.task_templates if variant != template]
    if is_log and SUBJECT in template:  # logs by subject do not give the order of the entire split
        variants = [variant for variant in variants if SUBJECT in variant]
    return (template, *variants)


def compute_fingerprint(examples: Iterable[Example]) -> str:
    """Return a hash of each example's task, doc_id and question, ignoring case, spaces and punctuation."""
    digest = hashlib.sha256()
    for example in sorted(examples, key=lambda example: (example.task, example.doc_id)):
        question = re.sub(r"[^a-z0-9]+", "", example.fields[example.question or 0].lower())
        digest.update(f"{example.task} {example.doc_id} {question}\n".encode())
    return digest.hexdigest()[:FINGERPRINT_LENGTH]


def build_samples(
    templates: Sequence[str], clean_doc_ids: Mapping[str, list[int]], clean_indices: list[int]
) -> dict[str, list[int]]:
    """Return the harness's `--samples`, given the clean doc_ids by `Example.task` and the clean indices.

    The harness scores every document of a task whose list is empty or absent. A task without a clean example
    therefore gets OUT_OF_RANGE_DOC_ID, which the harness rejects. The result is empty if no task has one.
    """
    samples = {}
    for template in templates:
        for task, doc_ids in clean_doc_ids.items():
            if SUBJECT not in templates[0]:
                samples[template] = doc_ids
            elif SUBJECT in template:
                prefix, _, suffix = templates[0].partition(SUBJECT)
                subject = task.removeprefix(prefix).removesuffix(suffix)
                samples[template.replace(SUBJECT, subject)] = doc_ids
            else:  # one task for all subjects
                samples[template] = clean_indices
    if not any(samples.values()):
        return {}
    return {task: doc_ids or [OUT_OF_RANGE_DOC_ID] for task, doc_ids in samples.items()}
