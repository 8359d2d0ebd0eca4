"""Tests against the installed lm-evaluation-harness, which `make test-harness` sets up."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from contamination.benchmarks import catalogue
from contamination.benchmarks.loading import load_benchmarks
from contamination.benchmarks.settings import BenchmarkSettings
from contamination.scores.comparison import compare_scores
from jobs import api

pytestmark = pytest.mark.harness

HARNESS_PYTHON = Path(__file__).parents[3] / ".tools/harness/bin/python"
MODEL = "distilbert/distilgpt2"
CAPITALS = {
    "France": "Paris", "Japan": "Tokyo", "Italy": "Rome", "Spain": "Madrid", "Egypt": "Cairo", "Peru": "Lima",
    "Kenya": "Nairobi", "Norway": "Oslo", "Cuba": "Havana", "Greece": "Athens", "Poland": "Warsaw",
    "Ireland": "Dublin",
}  # fmt: skip
DIRTY_DOC_IDS = [0, 3, 4, 9]
MISLABELLED_DOC_IDS = [1, 2, 5]  # so that the clean score is below the dirty score
TASKS_WITHOUT_YAML_LOCATION = {"squadv2", "storycloze_2016"}  # a Python task, and a set that needs a path
MIRROR_REPOS = {"hails/mmlu_no_train": "cais/mmlu"}
PRINT_TASK_CONFIGS = """
import json
from lm_eval.tasks import TaskManager
print(json.dumps({name: entry.cfg for name, entry in TaskManager().task_index.items()}, default=str))
"""


def run_harness_python(directory, *arguments):
    environment = os.environ | {
        "HF_DATASETS_CACHE": str(directory / "datasets"),
        "HF_DATASETS_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }
    process = subprocess.run(
        [HARNESS_PYTHON, *arguments], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def evaluate_model(directory, output_name, *options):
    """Run lm_eval with its logs in `directory / output_name`. Return the results file's contents."""
    model_options = ["--model", "hf", "--model_args", f"pretrained={MODEL},dtype=float32", "--device", "cpu"]
    output_options = ["--log_samples", "--output_path", output_name]
    run_harness_python(
        directory, "-m", "lm_eval", "--tasks", "task.yaml", *model_options, *output_options, *options
    )
    (results_path,) = (directory / output_name).rglob("results_*.json")
    return json.loads(results_path.read_text())


def write_jsonl(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return str(path)


@pytest.fixture(scope="module")
def directory(spark, tmp_path_factory):
    """A directory with the task `capitals` and a run, `run`, whose corpus contains DIRTY_DOC_IDS."""
    directory = tmp_path_factory.mktemp("harness")
    cities = list(CAPITALS.values())
    records = []
    for index, (country, capital) in enumerate(CAPITALS.items()):
        choices = sorted([capital, cities[index - 1], cities[index - 2]])
        question = f"If you fly to {country} to see the capital of {country}, you land in the city of"
        answer = cities[index - 1] if index in MISLABELLED_DOC_IDS else capital
        records.append({"question": question, "choices": choices, "label": choices.index(answer)})
    benchmark_path = write_jsonl(directory / "capitals.jsonl", records)
    train_path = write_jsonl(directory / "train.jsonl", [records[doc_id] for doc_id in (6, 7, 8, 10, 11, 0)])
    task = {
        "task": "capitals",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": benchmark_path, "train": train_path}},
        "test_split": "test",
        "fewshot_split": "train",
        # As in MMLU. Random demonstrations would depend on which documents --samples skips.
        "fewshot_config": {"sampler": "first_n"},
        "output_type": "multiple_choice",
        "doc_to_text": "{{question}}",
        "doc_to_choice": "choices",
        "doc_to_target": "label",
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    (directory / "task.yaml").write_text(json.dumps(task))
    documents = [{"text": f"{records[doc_id]['question']} {cities[doc_id]}."} for doc_id in DIRTY_DOC_IDS]
    api.run(
        directory / "run",
        command="overlap",
        inputs=[write_jsonl(directory / "corpus.jsonl", documents)],
        benchmarks=[f"capitals={benchmark_path}"],
        settings={"benchmarks.capitals.whole_split": True},
        spark=spark,
    )
    return directory


@pytest.mark.parametrize("shot_count", ["0", "5"])
def test_the_clean_score_equals_the_harnesss_score_under_samples(directory, shot_count):
    samples_path = directory / "run/benchmarks/capitals/lm_eval_samples.json"
    all_logs = directory / f"all-{shot_count}"
    clean_logs = directory / f"clean-{shot_count}"
    all_results = evaluate_model(directory, all_logs, "--num_fewshot", shot_count)
    clean_results = evaluate_model(
        directory, clean_logs, "--num_fewshot", shot_count, "--samples", samples_path
    )

    (comparison,) = compare_scores(str(directory / "run"), [str(all_logs)])
    assert (comparison.total, comparison.dirty) == (len(CAPITALS), len(DIRTY_DOC_IDS))
    assert comparison.all_score == pytest.approx(all_results["results"]["capitals"]["acc,none"])
    assert comparison.clean_score == pytest.approx(clean_results["results"]["capitals"]["acc,none"])
    assert comparison.clean_score != pytest.approx(comparison.all_score)

    all_benchmark, clean_benchmark = (
        load_benchmarks({"capitals": BenchmarkSettings(path=str(logs))})[0] for logs in (all_logs, clean_logs)
    )
    assert all_benchmark.lm_eval_tasks == ("capitals",)
    assert clean_benchmark.lm_eval_tasks == ()
    assert clean_benchmark.examples == [
        example for example in all_benchmark.examples if example.doc_id not in DIRTY_DOC_IDS
    ]


def test_the_catalogue_has_the_repository_config_and_split_of_each_task(tmp_path):
    task_configs = json.loads(run_harness_python(tmp_path, "-c", PRINT_TASK_CONFIGS))
    missing_tasks = set()
    for spec in catalogue.load_catalogue().values():
        tasks = {task for template in spec.task_templates for task in spec.list_tasks(template)}
        missing_tasks |= tasks - task_configs.keys()
        for task in (tasks & task_configs.keys()) - TASKS_WITHOUT_YAML_LOCATION:
            config = task_configs[task]
            if config["dataset_path"] == "json":
                (url,) = config["dataset_kwargs"]["data_files"].values()
                assert url == f"hf://datasets/{spec.repo}/data/{spec.config}.jsonl", task
                continue
            assert (
                spec.url or MIRROR_REPOS.get(config["dataset_path"], config["dataset_path"]) == spec.repo
            ), task
            assert (config.get("test_split") or config["validation_split"]) == spec.split, task
            config_name = config.get("dataset_name") or "default"
            if spec.subjects and config_name != "default":
                assert spec.subject_names.get(config_name, config_name) in task
            else:
                assert config_name == (spec.config or "default"), task
    bbh_tasks_without_options = ("dyck_languages", "multistep_arithmetic_two", "word_sorting")
    assert missing_tasks == {
        "quac",
        "race_middle",
        *(f"leaderboard_bbh_{name}" for name in bbh_tasks_without_options),
    }
