"""Times a peer on a subset of the input, and extrapolates to the whole input by bytes."""

import dataclasses
import statistics
import tempfile
from pathlib import Path

from bench import measure
from bench.input_subsets import InputSubset, LocalInput
from bench.measure import Measurement, MeasurementError
from bench.peer_comparisons import Peer
from bench.peer_environments import ensure_environment
from bench.peer_scripts.job import JobConfig

SCRIPT_DIRECTORY = Path(__file__).parent / "peer_scripts"


@dataclasses.dataclass(frozen=True)
class PeerOptions:
    environments_directory: Path
    benchmark_path: Path
    tokenizer_path: Path
    core_count: int
    subset_scale: float


class PeerJob:
    """A peer with its input subset. Its start-up time is measured on a few documents, and counted once."""

    def __init__(
        self, peer: Peer, full_input: LocalInput, keep_fraction: float, options: PeerOptions, directory: Path
    ) -> None:
        """`keep_fraction` is the fraction of documents that the peer's substitute classifier keeps."""
        self._peer = peer
        self._keep_fraction = keep_fraction
        self._options = options
        self._directory = directory
        self._input_bytes = full_input.size_bytes
        self.subset = full_input.write_subset(
            directory / "subset",
            options.core_count,
            max_documents=peer.max_pages * options.subset_scale,
            max_bytes=peer.max_megabytes * 1e6 * options.subset_scale,
        )
        startup_documents = (16 if peer.reads_crawl else 2) * options.core_count
        self._startup_subset = full_input.write_subset(
            directory / "startup", options.core_count, startup_documents
        )
        if self.subset.size_bytes < 2 * self._startup_subset.size_bytes:
            raise MeasurementError(
                f"{self.subset.document_count} documents are too few to measure throughput."
            )
        self._run_script(self._startup_subset)  # warms its caches, and builds its model or index
        self.startup_seconds = self._run_script(self._startup_subset).seconds
        self.measurements: list[Measurement] = []

    def add_measurement(self) -> None:
        self.measurements.append(self._run_script(self.subset))
        measure.log_status(f"{self._peer.title}: {self.measurements[-1].seconds:.1f} s on its subset")

    @property
    def kept_count(self) -> int:
        return int(self.measurements[0].stdout.split()[-1])

    @property
    def subset_fraction(self) -> float:
        return self.subset.size_bytes / self._input_bytes

    @property
    def subset_seconds(self) -> float:
        return statistics.median(measurement.seconds for measurement in self.measurements)

    @property
    def extrapolated_seconds(self) -> float:
        startup_bytes = self._startup_subset.size_bytes
        scale = (self._input_bytes - startup_bytes) / (self.subset.size_bytes - startup_bytes)
        return self.startup_seconds + (self.subset_seconds - self.startup_seconds) * scale

    def _run_script(self, subset: InputSubset) -> Measurement:
        peer = self._peer
        environments_directory = self._options.environments_directory
        prefix = ensure_environment(environments_directory, peer.environment)
        language_model_path = None
        if peer.script == "with_datatrove":
            language_model_path = next(
                ensure_environment(environments_directory, "language").rglob("lid.176.ftz")
            )
        measure.load_page_cache(subset.directory.iterdir())
        with tempfile.TemporaryDirectory(dir=self._directory) as output_directory:
            config = JobConfig(
                mode=peer.mode,
                core_count=self._options.core_count,
                document_count=subset.document_count,
                keep_fraction=self._keep_fraction,
                input_directory=subset.directory,
                output_directory=Path(output_directory),
                cache_directory=self._directory,
                training_directory=self.subset.directory,
                benchmark_path=self._options.benchmark_path,
                tokenizer_path=self._options.tokenizer_path,
                language_model_path=language_model_path,
            )
            script = SCRIPT_DIRECTORY / f"{peer.script}.py"
            return measure.measure_command([prefix / "bin/python", script, config.to_json()])
