"""Trains a run's own classifier: the recipe's references against a seeded sample of its unfiltered pages."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from corpus.artifacts import Artifact
from corpus.errors import CrawlmillError
from corpus.extraction.settings import ExtractSettings
from corpus.hashing import hash_to_unit_interval
from corpus.io import filesystem, parquet
from corpus.manifest import ClassifierSummary, RunManifest
from corpus.schema import CRAWL_SOURCE
from filters.language import fill_languages
from filters.pages import PageFilterConfig
from jobs.planning.context import PlanningContext
from jobs.planning.inputs import list_paths
from jobs.spark.progress import show_activity
from jobs.stages.base import RunContext, StageOutput
from jobs.stages.extract.reader import InputReader
from jobs.stages.filter.task import is_crawled
from jobs.store.cache_keys import compute_cache_key, hash_values
from jobs.store.checkpoints import Checkpoint
from jobs.store.output_directory import OutputDirectory
from jobs.store.partitions import Partition, group_partitions

MODEL_FILE = "quality.model"
_STEP = "train"
_SAMPLE_SCHEMA = pa.schema([("text", pa.string())])
_OVERSAMPLING_FACTOR = 3  # duplicates and other languages are removed from the sample
_FILE_HASH_LENGTH = 12


@dataclasses.dataclass(frozen=True)
class TrainedClassifier:
    model: Artifact
    summary: ClassifierSummary

    def publish_model(self, output: OutputDirectory) -> StageOutput:
        files = output.write_small_files("classifier", {MODEL_FILE: self.model.read_bytes()})
        return StageOutput(manifest_fields={"classifier": self.summary}, files=files)


@dataclasses.dataclass(frozen=True)
class ClassifierTrainer:
    reference_paths: list[str]
    reference_reader: InputReader  # identifies the references' files and how they are read
    extract: ExtractSettings
    seed: int
    max_documents: int
    languages: list[str]
    blocklist: Artifact
    max_pages: int | None
    crawl_file_hashes: list[str]

    @classmethod
    def from_context(cls, context: PlanningContext) -> Self:
        recipe = context.recipe
        references = list_paths(recipe.quality.references, recipe.input, context.output_directory)
        crawl_files = [
            source_file for source_file in context.inputs.files if source_file.source == CRAWL_SOURCE
        ]
        return cls(
            reference_paths=recipe.quality.references,
            reference_reader=InputReader.from_context(context, references),
            extract=recipe.extract,
            seed=recipe.seed,
            max_documents=recipe.quality.training_documents,
            languages=recipe.languages,
            blocklist=context.blocklist,
            max_pages=context.options.max_pages,
            crawl_file_hashes=sorted(hash_values(file)[:_FILE_HASH_LENGTH] for file in crawl_files),
        )

    def load_or_train(self, context: RunContext, partitions: Sequence[Partition]) -> TrainedClassifier:
        """Adding input files keeps the directory's model, so that scored documents are not scored again."""
        context.output.check_writable([MODEL_FILE])
        checkpoints = context.checkpoints
        key = compute_cache_key(dataclasses.replace(self, crawl_file_hashes=[]))
        stored_keys = [
            stored_key for stored_key in checkpoints.list_keys(_STEP) if stored_key.startswith(key)
        ]
        # A reused run's model serves only the same input, so that this run equals a fresh one.
        candidates = [
            checkpoint
            for checkpoint in checkpoints.load_checkpoints(_STEP, stored_keys).values()
            if checkpoint.path_prefix.startswith(f"{checkpoints.directory}/")
            and set(checkpoint.result["files"]) <= set(self.crawl_file_hashes)
        ]
        checkpoint: Checkpoint[dict[str, Any]]
        if candidates:
            checkpoint = max(candidates, key=lambda candidate: len(candidate.result["files"]))
        else:
            write_model = functools.partial(self._write_model, context, partitions, key)
            checkpoint = checkpoints.run_once(
                _STEP, f"{key}-{hash_values(self.crawl_file_hashes)}", write_model
            )
        model = checkpoints.write_artifact(filesystem.read_bytes(f"{checkpoint.path_prefix}.model"))
        return TrainedClassifier(model, ClassifierSummary.model_validate(checkpoint.result))

    def _write_model(
        self, context: RunContext, partitions: Sequence[Partition], key: str, path_prefix: str
    ) -> dict[str, Any]:
        """Write the published model if it fits, since work/ may have been deleted, or else a new one."""
        manifest = context.output.previous_manifest
        summary = manifest.classifier if isinstance(manifest, RunManifest) else None
        model_url = f"{context.output.url}/{MODEL_FILE}"
        if (
            summary
            and summary.key == key
            and set(summary.files) <= set(self.crawl_file_hashes)
            and filesystem.path_exists(model_url)
        ):
            model_bytes = filesystem.read_bytes(model_url)
        else:
            model_bytes, summary = self._train_model(context, partitions, key)
        filesystem.write_bytes(f"{path_prefix}.model", model_bytes)
        return summary.model_dump()

    def _train_model(
        self, context: RunContext, partitions: Sequence[Partition], key: str
    ) -> tuple[bytes, ClassifierSummary]:
        from filters.quality.training import train_model
        from filters.quality.training_data import read_texts

        groups = group_partitions(partitions)
        page_count = sum(context.checkpoints.runner.map_items("Counting pages", _count_pages, groups))
        probability = min(1, _OVERSAMPLING_FACTOR * self.max_documents / max(page_count, 1))
        write_sample = functools.partial(_write_sample, self.seed, self.languages, probability)
        samples = context.checkpoints.map_items("sample", "Sampling pages", write_sample, groups)
        negatives = (
            batch["text"]
            for sample in samples
            for batch in parquet.iter_row_groups(f"{sample.path_prefix}.parquet")
        )
        positives = read_texts(
            self.reference_paths,
            self.reference_reader.settings,
            PageFilterConfig(self.extract.extractor, opt_outs=self.extract.opt_outs),
            self.seed,
            self.max_documents,
        )
        with show_activity("Training the classifier"):
            model, metrics = train_model(positives, negatives, self.seed, self.max_documents)
        missing_languages = [code for code in self.languages if code not in model.languages]
        if model.languages and missing_languages:
            raise CrawlmillError(
                f"The references are in {', '.join(model.languages)}, so the classifier would drop nearly "
                f"all text in {', '.join(missing_languages)}.\n"
                f"Add references in that language, or set languages={','.join(model.languages)}."
            )
        summary = ClassifierSummary.model_validate({"key": key, "files": self.crawl_file_hashes, **metrics})
        return model.to_bytes(), summary


def _count_pages(group: list[Partition]) -> int:
    batches = (batch for partition in group for _, batch in partition.iter_kept_rows(["source"]))
    return sum(int(is_crawled(batch).sum()) for batch in batches)


def _write_sample(
    seed: int, languages: list[str], probability: float, group: list[Partition], path_prefix: str
) -> None:
    with parquet.open_writer(f"{path_prefix}.parquet", _SAMPLE_SCHEMA) as writer:
        for partition in group:
            for _, batch in partition.iter_kept_rows(["source", "language", "language_score", "text"]):
                batch = batch.filter(hash_to_unit_interval(batch["text"], seed, "negatives") < probability)
                batch = batch.filter(is_crawled(batch))
                if languages and len(batch):
                    batch = batch.filter(pc.is_in(fill_languages(batch)["language"], pa.array(languages)))
                writer.write(batch.select(["text"]))
