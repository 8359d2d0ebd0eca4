"""Applies the block lists while inputs are read, so that blocked text is never written."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Self

import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.artifacts import Artifact
from corpus.schema import CRAWL_SOURCE, to_bool_array
from filters.blocklist import Blocklist
from jobs.planning.context import PlanningContext
from jobs.store.checkpoints import CheckpointStore
from jobs.store.partitions import Partition, build_overlay, write_overlay

if TYPE_CHECKING:
    from corpus.warc.pages import Page

_ERASED_COLUMNS = ("text", "metadata", "attributes")


@dataclasses.dataclass(frozen=True)
class DocumentBlocker:
    """The domain and URL lists apply to every source. The allow list selects among crawled documents."""

    blocklist: Artifact
    checks_page_links: bool = False  # applies the allow list to the pages of archives
    checks_document_links: bool = False  # and to other documents, which is otherwise left to the filter stage

    @classmethod
    def from_context(cls, context: PlanningContext) -> Self | None:
        """Return None if no list applies. `overlap` leaves its corpus unchanged."""
        settings = context.recipe.block
        uses_allow_list = bool(settings.allow) and context.filters_pages
        if not (settings.domains or settings.urls or uses_allow_list) or "overlap" in context.stage_names:
            return None
        return cls(
            context.blocklist, uses_allow_list, uses_allow_list and "filter" not in context.stage_names
        )

    def block_pages(self, pages: Iterable[Page], source: str) -> Iterator[Page]:
        """Yield `pages`, with a drop reason for the blocked ones, which are then not extracted."""
        blocklist = Blocklist(self.blocklist.get_local_path())
        uses_allow_list = self.checks_page_links and source == CRAWL_SOURCE
        for page in pages:
            reason = None if page.reason else blocklist.get_drop_reason(page.url, uses_allow_list)
            yield dataclasses.replace(page, reason=reason) if reason else page

    def get_drop_reasons(self, batch: pa.RecordBatch) -> pa.Array:
        """Return each row's reason or null, by its `source`, `url` and, if the batch has it, `is_page`."""
        blocklist = Blocklist(self.blocklist.get_local_path())
        uses_allow_list = pc.equal(batch["source"], CRAWL_SOURCE)
        is_page = batch["is_page"].fill_null(False) if "is_page" in batch.schema.names else False
        checks_links = pc.if_else(is_page, self.checks_page_links, self.checks_document_links)
        flags = pc.and_(uses_allow_list, checks_links).to_pylist()
        return pa.array(
            map(blocklist.get_drop_reason, batch["url"].to_pylist(), flags, strict=True), pa.string()
        )

    def drop_documents(
        self, checkpoints: CheckpointStore, partitions: Sequence[Partition]
    ) -> list[Partition]:
        """Return `partitions`, which are already written, with overlays that drop the blocked documents."""
        results = checkpoints.map_items("block", "Applying block lists", self._write_overlay, partitions)
        return [
            partition.add_overlay(f"{checkpoint.path_prefix}.parquet" if checkpoint.result else None)
            for partition, checkpoint in zip(partitions, results, strict=True)
        ]

    def _write_overlay(self, partition: Partition, path_prefix: str) -> bool:
        overlays = []
        for rows, batch in partition.iter_kept_rows(["source", "url"]):
            reasons = self.get_drop_reasons(batch)
            is_dropped = to_bool_array(reasons.is_valid())
            overlays.append(build_overlay("extract", rows[is_dropped], reason=reasons.drop_null()))
        return write_overlay(f"{path_prefix}.parquet", overlays)


def erase_rows(batch: pa.RecordBatch, reasons: pa.Array) -> pa.RecordBatch:
    """Return `batch` in which each row with one of `reasons` has that reason, and no content."""
    if reasons.null_count == len(reasons):
        return batch
    erased = {name: pc.if_else(reasons.is_valid(), None, batch[name]) for name in _ERASED_COLUMNS}
    return schema.replace_columns(batch, **erased, reason=pc.coalesce(reasons, batch["reason"]))
