"""The report's samples and clusters, which the page also stores as JSON so that an update can keep them."""

import dataclasses
import html
import json
import re
from collections.abc import Callable, Sequence
from typing import Self

from pydantic import TypeAdapter

from jobs.reporting.clusters import ClusterMember, DuplicateCluster
from jobs.reporting.samples import MAX_NAME_LENGTH, Sample, SamplesByCategory

_ELEMENT_PATTERN = re.compile(r'<template id="excerpts">([^<]*)</template>')  # crawled text is escaped


@dataclasses.dataclass(frozen=True)
class ReportExcerpts:
    samples_by_outcome: SamplesByCategory
    samples_by_score: SamplesByCategory
    clusters: Sequence[DuplicateCluster]

    @classmethod
    def from_page(cls, page: bytes) -> Self:
        """Return the excerpts of a report. One that crawlmill 0.1.0 wrote has none."""
        match = _ELEMENT_PATTERN.search(page.decode())
        return TypeAdapter(cls).validate_json(html.unescape(match[1])) if match else cls({}, {}, [])

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), separators=(",", ":"))  # ASCII, so the page alters none

    def erase_documents(self, is_erased: Callable[[str], bool]) -> ReportExcerpts:
        """Return the excerpts without the text of the documents whose origin satisfies `is_erased`."""

        def erase_text(sample: Sample) -> Sample:
            return dataclasses.replace(sample, text="") if is_erased(sample.origin) else sample

        def erase_samples(samples: SamplesByCategory) -> SamplesByCategory:
            return {category: list(map(erase_text, members)) for category, members in samples.items()}

        clusters = [
            cluster
            for cluster in self.clusters
            if not (is_erased(cluster.kept.origin) or is_erased(cluster.removed.origin))
        ]
        return ReportExcerpts(
            erase_samples(self.samples_by_outcome), erase_samples(self.samples_by_score), clusters
        )


def mask_locations(cluster: DuplicateCluster, mask_text: Callable[[str], str]) -> DuplicateCluster:
    def mask_member(member: ClusterMember) -> ClusterMember:
        return dataclasses.replace(member, location=mask_text(member.location)[: MAX_NAME_LENGTH + 1])

    return DuplicateCluster(cluster.size, mask_member(cluster.kept), mask_member(cluster.removed))
