"""The `tokenize` stage: one shuffle puts the text in a seeded order, and it is then masked and tokenized."""

import contextlib
import dataclasses
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.artifacts import Artifact
from corpus.attributes import AttributeTypes, add_attributes_field
from corpus.hashing import hash_strings
from corpus.io import parquet
from corpus.io.filesystem import FileEntry
from corpus.manifest import TokenizerSummary
from corpus.schema import SHARDS
from corpus.tokens.settings import ValidationSettings
from corpus.tokens.tokenizer import encode_texts, load_tokenizer
from dedup.keys import is_in_sorted
from dedup.leaks import WINDOW_WORDS
from dedup.minhash import SIGNATURES, MinHasher
from dedup.settings import DedupSettings
from filters.identifier_masking import IdentifierMasker
from filters.pii import mask_pii
from filters.settings import MaskSettings
from jobs.planning.context import PlanningContext
from jobs.spark.shared_list import SharedList
from jobs.spark.task import DRIVER, InputBatches, Message, partition_batches, report_progress
from jobs.stages.base import (
    PublishResult,
    RunContext,
    ShuffleEstimate,
    SizeEstimate,
    Stage,
    StageOutput,
    StageResult,
)
from jobs.stages.validation import ValidationCandidates, ValidationSampler, compute_sampling_keys
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import Checkpoint, save_checkpoint
from jobs.store.partitions import (
    ANNOTATED_DOCUMENTS,
    Partition,
    choose_group_weight,
    expand_segments,
    get_corpus_attribute_types,
    get_text_sizes,
    get_weights,
    group_partitions,
    select_rows,
)
from jobs.store.published_attributes import publish_attributes

_SORTABLE_DOCUMENTS = ANNOTATED_DOCUMENTS.append(pa.field("sort_key", pa.uint64()))
# A small corpus gets up to this many shards of at least this size, so that several cores share it.
_SMALL_CORPUS_SHARD_COUNT = 8
_MIN_SHARD_BYTES = 8 << 20
_ROW_OVERHEAD_BYTES = 200  # the typical size of a document's other columns
_TOKENIZATION_WEIGHT = 3  # tokenizing a byte takes about three times as long as shuffling it
_SHARD_KEY_BITS = 31  # the leading bits of a sort key that select its shard


@dataclasses.dataclass(frozen=True)
class TokenizeStage(Stage):
    publishes_documents = False

    seed: int
    tokenizer_file: Artifact
    tokenizer: TokenizerSummary
    shard_bytes: int
    mask: MaskSettings
    validation: ValidationSettings
    dedup: DedupSettings
    follows_dedup: bool  # which marks the documents that share a band, and needs the shards' signatures

    @classmethod
    def from_context(cls, context: PlanningContext) -> Self:
        recipe = context.recipe
        tokenizer = load_tokenizer(recipe.tokenize)
        tokenizer_file = context.artifacts.add_bytes(tokenizer.data)
        summary = TokenizerSummary(
            name=tokenizer.name,
            vocabulary=tokenizer.vocabulary_size,
            start_id=tokenizer.start_id,
            end_id=tokenizer.end_id,
            sha256=tokenizer_file.sha256,
        )
        return cls(
            seed=recipe.seed,
            tokenizer_file=tokenizer_file,
            tokenizer=summary,
            shard_bytes=recipe.tokenize.shard_bytes,
            mask=recipe.mask,
            validation=recipe.validation,
            dedup=recipe.dedup,
            follows_dedup="dedup" in context.stage_names,
        )

    def process_partitions(self, context: RunContext, partitions: Sequence[Partition]) -> StageResult:
        if not self.validation.fraction:
            return StageResult(partitions, functools.partial(self._write_shards, context, None))
        if not self.follows_dedup:
            from jobs.stages.dedup.job import mark_shared_bands

            partitions = mark_shared_bands(context.checkpoints, partitions, self.dedup)
        sampler = ValidationSampler(self.seed, self.mask, self.validation)
        candidates = sampler.index_candidates(context.checkpoints, partitions)
        return StageResult(
            partitions,
            functools.partial(self._write_shards, context, candidates),
            leak_scanner=functools.partial(sampler.find_leaked_keys, candidates.index),
            text_screen=functools.partial(sampler.find_overlapping_rows, candidates.index),
        )

    def estimate_shuffles(self, size: SizeEstimate) -> list[ShuffleEstimate]:
        total_bytes = size.text_bytes + _ROW_OVERHEAD_BYTES * size.document_count
        group_count = max(1, round(total_bytes / choose_group_weight(total_bytes)))
        return [ShuffleEstimate("text", group_count, self._choose_train_count(total_bytes, 0), total_bytes)]

    def _choose_train_count(self, total_bytes: float, validation_bytes: float) -> int:
        min_count = min(_SMALL_CORPUS_SHARD_COUNT, int(total_bytes // _MIN_SHARD_BYTES))
        return max(1, min_count, math.ceil((total_bytes - validation_bytes) / self.shard_bytes))

    def _write_shards(
        self, context: RunContext, candidates: ValidationCandidates | None, corpus: PublishResult
    ) -> StageOutput:
        validation_keys = np.zeros(0, np.int64)
        if candidates:
            validation_keys = candidates.select_keys(corpus.leaked_keys, corpus.row_count)
        layout = self._choose_layout(corpus, validation_keys)
        hasher = MinHasher.from_settings(self.dedup) if self.follows_dedup else None
        attribute_types = get_corpus_attribute_types(corpus.partitions)
        writer = _ShardWriter(self, layout, hasher, context.output.url, attribute_types)

        def write_missing_shards(path_prefixes: dict[int, str]) -> list[Checkpoint[Any]]:
            send_documents = functools.partial(
                _send_documents, layout, np.array(list(path_prefixes), np.int32)
            )
            total_weight = sum(get_weights(corpus.partitions)) + _TOKENIZATION_WEIGHT * corpus.text_bytes
            runner = context.checkpoints.runner
            pending_shards = runner.share_items(list(path_prefixes.items()))
            return (
                runner.map_partitions(send_documents, group_partitions(corpus.partitions))
                .shuffle_and_map(len(path_prefixes), writer.receive_shard, pending_shards)
                .collect_results("Tokenizing", total_weight)
            )

        paths = [
            layout.get_path(subdirectory, shard)
            for subdirectory in writer.get_schemas()
            for shard in range(layout.shard_count)
        ]
        key = compute_cache_key(writer, corpus.partitions)
        checkpoints = context.output.write_outputs(
            "shards", key, paths, layout.shard_count, _ShardResult, write_missing_shards
        )
        return self._summarize_shards(layout, [checkpoint.result for checkpoint in checkpoints], corpus)

    def _choose_layout(self, corpus: PublishResult, validation_keys: np.ndarray) -> _ShardLayout:
        total_bytes = corpus.text_bytes + _ROW_OVERHEAD_BYTES * corpus.row_count
        validation_bytes = total_bytes * len(validation_keys) / max(corpus.row_count, 1)
        train_count = self._choose_train_count(total_bytes, validation_bytes)
        return _ShardLayout(
            seed=self.seed,
            train_count=max(1, min(train_count, corpus.row_count)),
            validation_count=math.ceil(validation_bytes / self.shard_bytes),
            validation_keys=validation_keys,
        )

    def _summarize_shards(
        self, layout: _ShardLayout, results: Sequence[_ShardResult], corpus: PublishResult
    ) -> StageOutput:
        splits = {
            "train": _merge_source_counts(results[: layout.train_count]),
            "validation": _merge_source_counts(results[layout.train_count :]),
        }
        masked_counts = {
            name: sum(result.masked_counts.get(name, 0) for result in results)
            for name in ("emails", "ip_addresses")
        }
        notes = []
        if corpus.row_count and self.validation.fraction and not splits["validation"]:
            notes.append(
                "There is no validation split: too few documents share "
                f"neither an LSH band nor {WINDOW_WORDS} consecutive words with another."
            )
        return StageOutput(
            manifest_fields={
                "splits": splits,
                "validation_window_words": WINDOW_WORDS,
                "masked": masked_counts,
                "tokenizer": self.tokenizer.model_dump(),
                "tokens": sum(counts["tokens"] for split in splits.values() for counts in split.values()),
            },
            notes=notes,
            files={path: entry for result in results for path, entry in result.files.items()},
        )


@dataclasses.dataclass(frozen=True)
class _ShardLayout:
    """Train shards come first. Each is a range of sort keys, so the row order is the same for any count."""

    seed: int
    train_count: int
    validation_count: int
    validation_keys: np.ndarray  # sorted sampling keys

    @property
    def shard_count(self) -> int:
        return self.train_count + self.validation_count

    def get_path(self, subdirectory: str, shard: int) -> str:
        if shard < self.train_count:
            return f"{subdirectory}/train-{shard:05}.parquet"
        return f"{subdirectory}/validation-{shard - self.train_count:05}.parquet"

    def assign_shards(self, batch: pa.RecordBatch) -> tuple[np.ndarray, pa.RecordBatch]:
        """Return the shard of each published row of `batch`, and those rows with their sort keys."""
        parent_rows, documents = expand_segments(batch)
        is_validation = is_in_sorted(compute_sampling_keys(batch, self.seed), self.validation_keys)[
            parent_rows
        ]
        row_names = pc.binary_join_element_wise(documents["origin"], documents["id"], " ")
        sort_keys = hash_strings(row_names, self.seed, "order")
        leading_bits = (sort_keys >> (64 - _SHARD_KEY_BITS)).astype(np.int64)
        split_sizes = np.where(is_validation, self.validation_count, self.train_count)
        shards = (leading_bits * split_sizes >> _SHARD_KEY_BITS) + is_validation * self.train_count
        return shards, documents.append_column("sort_key", pa.array(sort_keys))


@dataclasses.dataclass(frozen=True)
class _ShardResult:
    files: dict[str, FileEntry]
    source_counts: dict[str, dict[str, int]]  # `documents` and `tokens`, by source
    masked_counts: dict[str, int]


@dataclasses.dataclass(frozen=True)
class _ShardWriter:
    stage: TokenizeStage
    layout: _ShardLayout
    hasher: MinHasher | None
    output_directory: str
    attribute_types: AttributeTypes

    def get_schemas(self) -> dict[str, pa.Schema]:
        schemas = {"shards": add_attributes_field(SHARDS, self.attribute_types)}
        return schemas | {"signatures": SIGNATURES} if self.hasher else schemas

    def receive_shard(
        self, pending_shards: SharedList[tuple[int, str]], partition_index: int, batches: InputBatches
    ) -> Iterator[Message]:
        shard, path_prefix = pending_shards[partition_index]
        result = self._write_shard(shard, parquet.concat_batches(_SORTABLE_DOCUMENTS, batches))
        yield DRIVER, save_checkpoint(path_prefix, result)

    def _write_shard(self, shard: int, documents: pa.RecordBatch) -> _ShardResult:
        if shard and not len(
            documents
        ):  # the first is written even if empty, so that readers find the schema
            return _ShardResult({}, {}, {})
        tokenizer = self.stage.tokenizer
        paths = {name: self.layout.get_path(name, shard) for name in self.get_schemas()}
        source_counts = defaultdict[str, Counter[str]](Counter)
        masked_counts = Counter[str]()
        text_bytes = 0
        with contextlib.ExitStack() as stack:
            writers = {
                name: stack.enter_context(
                    parquet.open_writer(f"{self.output_directory}/{paths[name]}", table_schema, True)
                )
                for name, table_schema in self.get_schemas().items()
            }
            for batch in _iter_sorted_batches(documents):
                texts, batch_masked_counts = mask_pii(batch["text"], self.stage.mask)
                token_ids = encode_texts(
                    self.stage.tokenizer_file.url, texts, tokenizer.start_id, tokenizer.end_id
                )
                batch = schema.replace_columns(batch, text=texts)
                batch = IdentifierMasker(self.stage.mask).mask_shard_columns(batch)
                if self.hasher:
                    rows = np.arange(len(batch)) + writers["shards"].row_count
                    writers["signatures"].write(self.hasher.compute_signature_batch(rows, batch))
                batch = batch.append_column(SHARDS.field("input_ids"), token_ids)
                writers["shards"].write(publish_attributes(batch, self.attribute_types, self.stage.mask))
                masked_counts.update(batch_masked_counts)
                token_counts = token_ids.value_lengths().to_numpy()
                sources = batch["source"].dictionary_encode()
                for index, source in enumerate(sources.dictionary.to_pylist()):
                    lengths = token_counts[sources.indices.to_numpy() == index]
                    source_counts[source].update(documents=len(lengths), tokens=int(lengths.sum()))
                batch_bytes = int(get_text_sizes(batch).sum())
                text_bytes += batch_bytes
                report_progress(_TOKENIZATION_WEIGHT * batch_bytes)
        files = {paths[name]: writer.get_entry() for name, writer in writers.items()}
        files[paths["shards"]]["text_bytes"] = text_bytes
        files[paths["shards"]]["tokens"] = sum(counts["tokens"] for counts in source_counts.values())
        return _ShardResult(files, dict(source_counts), masked_counts)


def _send_documents(
    layout: _ShardLayout, pending_shards: np.ndarray, partitions: list[Partition]
) -> Iterator[Message]:
    """Send each document of a pending shard to the shuffle partition with that shard's index in the array."""
    destination_by_shard = np.full(layout.shard_count, -1)
    destination_by_shard[pending_shards] = np.arange(len(pending_shards))

    def iter_pending_documents() -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        for partition in partitions:
            for _, batch in partition.iter_kept_rows([*ANNOTATED_DOCUMENTS.names, "shares_band", "pieces"]):
                shards, documents = layout.assign_shards(batch)
                destinations = destination_by_shard[shards]
                yield select_rows(destinations, documents, destinations >= 0)

    return partition_batches(iter_pending_documents(), len(pending_shards))


def _iter_sorted_batches(documents: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    sort_columns = [(name, "ascending") for name in ("sort_key", "origin", "id")]
    order = pc.sort_indices(documents, sort_columns).to_numpy()
    end_offsets = np.cumsum(get_text_sizes(documents)[order] + _ROW_OVERHEAD_BYTES)
    batch_indices = end_offsets // (schema.BATCH_BYTES // 2)
    for rows in np.split(order, np.flatnonzero(np.diff(batch_indices)) + 1):
        if len(rows):
            yield documents.select(ANNOTATED_DOCUMENTS.names).take(rows)


def _merge_source_counts(results: Sequence[_ShardResult]) -> dict[str, dict[str, int]]:
    totals = defaultdict[str, Counter[str]](Counter)
    for result in results:
        for source, counts in result.source_counts.items():
            totals[source].update(counts)
    return {source: dict(totals[source]) for source in sorted(totals)}
