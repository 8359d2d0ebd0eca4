"""Applies the enabled rule sets in FineWeb's order. A document's drop reason is its first violation."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from filters.heuristics.c4 import apply_c4_rules
from filters.heuristics.fineweb import evaluate_fineweb_rules
from filters.heuristics.gopher import evaluate_quality_rules, evaluate_repetition_rules
from filters.heuristics.line_statistics import LineStatistics, select_lines
from filters.heuristics.settings import RuleSettings
from filters.heuristics.text_statistics import TextStatistics, compute_text_statistics, get_lines


@np.errstate(divide="ignore", invalid="ignore")  # 0 / 0 is NaN, which violates no threshold
def apply_rules(texts: pa.Array, settings: RuleSettings) -> tuple[pa.Array, pa.Array]:
    """Return each document's drop reason (null if kept), and the texts. C4 edits only those that are kept."""
    if not settings.use or not len(texts):
        return pa.nulls(len(texts), pa.string()), texts
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.combine_chunks()
    reasons = np.full(len(texts), None, object)
    is_kept = np.ones(len(texts), bool)

    def drop_documents(violations: Mapping[str, np.ndarray]) -> None:
        for reason, is_violation in violations.items():
            reasons[is_violation & is_kept] = reason
            is_kept[is_violation] = False

    cleaned_texts = texts.fill_null("")
    statistics = compute_text_statistics(cleaned_texts, settings.split_punctuation)
    lines = get_lines(cleaned_texts, statistics)
    drop_documents({"empty": np.diff(statistics.line_offsets) == 0})
    if "gopher_repetition" in settings.use:
        drop_documents(evaluate_repetition_rules(statistics, settings.gopher_repetition).violations)
    if "gopher_quality" in settings.use:
        drop_documents(evaluate_quality_rules(statistics, lines, settings.gopher_quality).violations)
    line_statistics: TextStatistics | LineStatistics = statistics
    if "c4" in settings.use:
        evaluation, cleaned_texts, selection = apply_c4_rules(statistics, lines, is_kept, settings.c4)
        drop_documents(evaluation.violations)
        line_statistics = select_lines(statistics, selection, settings.split_punctuation)
        lines = selection.lines
    if "fineweb" in settings.use:
        drop_documents(evaluate_fineweb_rules(line_statistics, lines, settings.fineweb).violations)
    if "c4" in settings.use:
        texts = pc.if_else(is_kept, cleaned_texts.cast(texts.type), texts)
    return pa.array(reasons, pa.string()), texts


@np.errstate(divide="ignore", invalid="ignore")
def measure_rules(texts: pa.Array, settings: RuleSettings) -> dict[str, pa.Array]:
    """Return the attributes of the sets in `settings.annotate`. Each is evaluated on the unedited text.

    An undefined ratio is null, as it is published, so that `where` and steps read the published value.
    """
    if not settings.annotate:
        return {}
    statistics = compute_text_statistics(texts, settings.split_punctuation)
    lines = get_lines(texts, statistics)
    is_empty = np.diff(statistics.line_offsets) == 0
    evaluators = {
        "gopher_repetition": lambda: evaluate_repetition_rules(statistics, settings.gopher_repetition),
        "gopher_quality": lambda: evaluate_quality_rules(statistics, lines, settings.gopher_quality),
        "c4": lambda: apply_c4_rules(statistics, lines, ~is_empty, settings.c4).evaluation,
        "fineweb": lambda: evaluate_fineweb_rules(statistics, lines, settings.fineweb),
    }
    attributes: dict[str, np.ndarray] = {}
    for name in set(settings.annotate):
        evaluation = evaluators[name]()
        attributes |= evaluation.measurements
        attributes[f"passes_{name}"] = ~np.any([is_empty, *evaluation.violations.values()], axis=0)
    return {name: pa.array(values, mask=~np.isfinite(values)) for name, values in sorted(attributes.items())}


def remove_c4_lines(texts: pa.Array, settings: RuleSettings) -> pa.Array:
    """Return `texts` as C4 edits them, even those that a rule would drop."""
    statistics = compute_text_statistics(texts, settings.split_punctuation)
    is_selected = np.ones(len(texts), bool)
    return apply_c4_rules(statistics, get_lines(texts, statistics), is_selected, settings.c4).texts
