"""Each source's own document counts. Curated sources are not filtered, so a blended keep rate is too high."""

import dataclasses

from corpus.manifest import HistoryEntry, RunManifest
from corpus.schema import CRAWL_SOURCE


@dataclasses.dataclass(frozen=True)
class SourceStage:
    name: str
    documents_in: int
    documents_out: int
    reasons: dict[str, int]  # most frequent first


@dataclasses.dataclass(frozen=True)
class SourceFunnel:
    name: str
    read: int
    kept: int
    tokens: int | None  # in both splits; None if the run has no tokens
    stages: list[SourceStage]


def build_source_funnels(manifest: RunManifest) -> list[SourceFunnel]:
    """Return the crawl's funnel, then those of the curated sources from the largest."""
    funnels = []
    for name, source in manifest.sources.items():
        stages = []
        document_count = source.read
        for stage in manifest.stages:
            remaining_count = document_count - source.dropped.get(stage.name, 0)
            reasons = stage.dropped if len(manifest.sources) == 1 else source.reasons.get(stage.name, {})
            stages.append(SourceStage(stage.name, document_count, remaining_count, reasons))
            document_count = remaining_count
        tokens = sum(split[name].tokens for split in manifest.splits.values() if name in split)
        funnels.append(
            SourceFunnel(name, source.read, source.kept, tokens if manifest.splits else None, stages)
        )
    return sorted(funnels, key=lambda funnel: (funnel.name != CRAWL_SOURCE, -funnel.read, funnel.name))


def describe_kept_documents(manifest: RunManifest | HistoryEntry) -> str:
    """Return a phrase such as `9 of 18 documents`, which counts crawled and curated ones separately."""
    documents = manifest.documents
    crawl = manifest.sources.get(CRAWL_SOURCE)
    if crawl is None or len(manifest.sources) == 1:
        return f"{documents.kept:,} of {documents.read:,} documents"
    return (
        f"{crawl.kept:,} of {crawl.read:,} crawled and "
        f"{documents.kept - crawl.kept:,} of {documents.read - crawl.read:,} curated documents"
    )
