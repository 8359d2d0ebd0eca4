"""Removes the report's excerpts that quote a benchmark whose text must not be published."""

import dataclasses
from collections.abc import Sequence

from corpus import schema
from jobs.reporting.clusters import DuplicateCluster
from jobs.reporting.excerpts import ReportExcerpts
from jobs.reporting.samples import SamplesByCategory
from jobs.reporting.statistics import RunStatistics
from jobs.stages.base import TextScreen
from jobs.store.partitions import ROWS


def screen_samples[Excerpts: (RunStatistics, ReportExcerpts)](
    excerpts: Excerpts, screen: TextScreen
) -> Excerpts:
    """Return `excerpts` with empty text in each sample that `screen` matches."""

    def erase_matches(samples_by_category: SamplesByCategory) -> SamplesByCategory:
        return {
            category: [
                dataclasses.replace(sample, text="") if _has_match([sample.text], screen) else sample
                for sample in samples
            ]
            for category, samples in samples_by_category.items()
        }

    return dataclasses.replace(
        excerpts,
        samples_by_outcome=erase_matches(excerpts.samples_by_outcome),
        samples_by_score=erase_matches(excerpts.samples_by_score),
    )


def screen_excerpts(excerpts: ReportExcerpts, screen: TextScreen) -> ReportExcerpts:
    clusters = screen_clusters(excerpts.clusters, screen)
    return dataclasses.replace(screen_samples(excerpts, screen), clusters=clusters)


def screen_clusters(clusters: Sequence[DuplicateCluster], screen: TextScreen) -> list[DuplicateCluster]:
    return [entry for entry in clusters if not _has_match([entry.kept.text, entry.removed.text], screen)]


def _has_match(texts: list[str], screen: TextScreen) -> bool:
    return len(screen(schema.build_batch(ROWS, len(texts), id="", origin="", text=texts))) > 0
