"""AI2's decon searches the text for the benchmark. The mode `purify` also writes the clean documents."""

import json
from pathlib import Path

import decon
import job

CONFIG = job.read_config()


def write_benchmark(directory: Path) -> None:
    """Convert the benchmark to decon's format."""
    directory.mkdir()
    with (directory / "benchmark.jsonl").open("w") as file:
        for index, example in enumerate(job.read_jsonl(CONFIG.benchmark_path)):
            record = {
                "eval_key": "benchmark",
                "split": "test",
                "eval_instance_index": index,
                "doc_id": index,
                "question": example["question"],
                "answer": example["answer"],
            }
            print(json.dumps(record), file=file)


def main() -> None:
    benchmark_directory = CONFIG.cache_directory / "evals"
    report_directory = CONFIG.output_directory / "reports"
    if not benchmark_directory.exists():
        write_benchmark(benchmark_directory)
    decon_config = decon.Config(
        str(CONFIG.input_directory),
        str(benchmark_directory),
        str(report_directory),
        worker_threads=CONFIG.core_count,
        purify=CONFIG.mode == "purify",
        cleaned_output_dir=str(CONFIG.output_directory / "clean"),
    )
    decon.detect(decon_config)
    matches = (match for path in report_directory.rglob("*.jsonl") for match in job.read_jsonl(path))
    contaminated_documents = {(match["training_file"], match["training_line"]) for match in matches}
    job.print_kept_count(CONFIG.document_count - len(contaminated_documents))


if __name__ == "__main__":
    main()
