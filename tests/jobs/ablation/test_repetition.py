"""--recipe RUN/manifest.json and --dry-run, on one run whose paths are all relative."""

import contextlib
import hashlib
import json
import re
from pathlib import Path

import pytest

from corpus.errors import CrawlmillError
from corpus.manifest_reader import parse_manifest
from filters.blocklist import compile_blocklist
from filters.settings import BlockSettings
from jobs.plan import create_plan
from jobs.planning import provenance
from jobs.planning.options import RunOptions
from jobs.planning.recorded_run import get_recorded_recipe
from jobs.planning.repetition import Repetition
from tests.support.manifests import create_manifest_json
from tests.support.mock_servers import serve_directory
from tests.support.runs import generate_prose, read_rows, write_jsonl

RECIPE = """
steps = ["own_step:keep_all"]
quality = {column = "score", rule = "threshold", threshold = 0.3}
"""
BASELINE_OPTIONS = [
    *("--input", "pages", "--source", "books=books", "--benchmark", "quiz=quiz.jsonl"),
    *("--recipe", "recipes/own.toml", "--set", "block.domains=blocked.txt", "--out", "baseline"),
]


@pytest.fixture(scope="module")
def project(spark, run_command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("project")
    question = generate_prose("question", 30)
    texts = [*map(generate_prose, range(8)), generate_prose(7), f"{generate_prose(8)} {question}"]
    pages = [
        {"text": text, "score": index / 10, "language": "en", "url": f"https://site{index}.example/"}
        for index, text in enumerate(texts)
    ]
    write_jsonl(directory / "pages/nested [1]/part.jsonl", pages[:5])
    write_jsonl(directory / "pages/part.jsonl", pages[5:])
    write_jsonl(directory / "books/part.jsonl", [generate_prose("book")])
    write_jsonl(directory / "quiz.jsonl", [question])
    (directory / "blocked.txt").write_text("site5.example\n")
    (directory / "recipes").mkdir()
    (directory / "recipes/own.toml").write_text(RECIPE)
    (directory / "recipes/own_step.py").write_text(
        "keep_all = lambda batch: {'reason': [None] * len(batch)}\n"
    )
    with contextlib.chdir(directory):
        run_command("run", *BASELINE_OPTIONS)
    return directory


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def plan_repetition(manifest_path, **options):
    return create_plan(RunOptions(**{"out": "out", "recipe": str(manifest_path)} | options))


def list_names(plan):
    return [(source_file.name, source_file.source) for source_file in plan.context.inputs.files]


def parse_actions(output):
    return dict(re.findall(r"^(\w+) +(reuse|run on change|run)\b", output, re.MULTILINE))


def list_versions(directory):
    return {path: path.stat().st_mtime_ns for path in Path(directory).rglob("*")}


@contextlib.contextmanager
def replace_file(path, content):
    """Write `content`, or delete the file if it is None. The original is restored with its mtime."""
    backup = Path("backup").absolute()
    if path.exists():
        path.rename(backup)
    if content is not None:
        path.write_bytes(content)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        if backup.exists():
            backup.rename(path)


def test_a_repetition_elsewhere_reuses_every_checkpoint_as_forecast(run_command, project):
    arguments = ["run", "--recipe", project / "baseline/manifest.json", "--reuse", project / "baseline"]
    versions = list_versions(project)
    actions = parse_actions(run_command(*arguments, "--dry-run"))
    assert actions == dict.fromkeys(["extract", "filter", "dedup", "decontaminate"], "reuse") | {
        "tokenize": "run"
    }
    assert list_versions(project) == versions
    assert list_versions(".") == {}

    run_command(*arguments)
    assert {path.parent.name for path in Path("out/work").glob("*/*.json")} <= {
        "publish",
        "originals",
        "shards",
        "step_reads",  # copies of the baseline's traces, which are not checkpoints
    }
    for pattern in ("shards/*", "dropped/*"):
        assert read_rows("out", pattern) == read_rows(project / "baseline", pattern)
    assert "inputs, benchmarks and models are the same" in run_command("diff", project / "baseline", "out")
    assert "up to date" in run_command(*arguments, "--dry-run")

    Path("out/report.html").unlink()
    assert set(parse_actions(run_command(*arguments, "--dry-run")).values()) == {"reuse"}
    Path("out/shards/train-00000.parquet").unlink()
    assert parse_actions(run_command(*arguments, "--dry-run")) == actions


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("quality.threshold=0.6", ["reuse", "run", "run on change", "run on change", "run on change"]),
        ("dedup.threshold=0.9", ["reuse", "reuse", "run", "run on change", "run on change"]),
        ("decontaminate.margin=10", ["reuse", "reuse", "reuse", "run", "run on change"]),
        ("tokenize.shard_bytes=2048", ["reuse", "reuse", "reuse", "reuse", "run"]),
        ("input.retries=3", ["reuse"] * 5),
    ],
)
def test_a_dry_run_finds_the_first_stage_that_a_setting_changes(run_command, project, setting, expected):
    versions = list_versions(project)
    with contextlib.chdir(project):
        output = run_command("run", *BASELINE_OPTIONS, "--set", setting, "--dry-run")
    assert list(parse_actions(output).values()) == expected
    assert list_versions(project) == versions


def test_a_dry_run_counts_the_tasks_of_a_new_input(run_command, project):
    extra_input = write_jsonl(Path("extra.jsonl").absolute(), ["text"])
    with contextlib.chdir(project):
        assert "read 3 of 4" in run_command("run", *BASELINE_OPTIONS, "--input", extra_input, "--dry-run")


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("pages/part.jsonl", None, "pages/part.jsonl is missing"),
        ("pages/new.jsonl", b'{"text": "a"}', "pages/new.jsonl is new"),
        ("books/part.jsonl", b'{"text": "a"}', "has 13 bytes.*\n.*pass --source books"),
        ("quiz.jsonl", json.dumps({"text": generate_prose(0)}).encode(), "benchmarks.quiz has changed"),
        ("blocked.txt", b"other.example", "block.domains has changed"),
        ("blocked.txt", None, "blocked.txt does not exist"),
        ("recipes/own_step.py", b"keep_all = len", "steps has changed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_changed_file_is_reported(project, path, content, message):
    with replace_file(project / path, content), pytest.raises(CrawlmillError, match=message):
        plan_repetition(project / "baseline/manifest.json")


def test_replacing_one_block_list_does_not_accept_a_change_to_another(project):
    Path("urls.txt").write_text("https://site1.example/\n")
    manifest_path = project / "baseline/manifest.json"
    with replace_file(project / "blocked.txt", b"other.example"):
        plan_repetition(manifest_path, settings={"block.domains": [str(project / "blocked.txt")]})
        with pytest.raises(CrawlmillError, match=r"block\.domains has changed"):
            plan_repetition(manifest_path, settings={"block.urls": ["urls.txt"]})


def test_the_files_of_a_crawl_and_of_an_input_are_compared_separately(tmp_path):
    with serve_directory(tmp_path / "mirror") as mirror:
        [key] = mirror.add_crawl("CC-MAIN-2025-05", [b""])
    input_path = write_jsonl(tmp_path / "extra.jsonl", ["a page"])
    options = {"inputs": [str(input_path)], "crawls": ["2025-05"], "crawl_root": str(mirror.directory)}
    recorded = create_plan(RunOptions("out", "extract", **options)).provenance.model_dump()
    crawls = [{"id": "CC-MAIN-2025-05", "files": 1, "total_files": 1}]
    content = create_manifest_json(command="extract", crawls=crawls, provenance=recorded)
    Path("run.json").write_text(json.dumps(content))
    (mirror.directory / key).write_bytes(b"changed")
    with pytest.raises(CrawlmillError, match="pass --crawl"):
        plan_repetition("run.json", command="extract")
    plan_repetition("run.json", command="extract", limit=1)
    write_jsonl(input_path, ["another page"])
    with pytest.raises(CrawlmillError, match="pass --input"):
        plan_repetition("run.json", command="extract", limit=1)


def test_a_rewritten_file_is_accepted_only_with_the_same_content(project):
    path = project / "books/part.jsonl"
    manifest_path = project / "baseline/manifest.json"
    with replace_file(path, path.read_bytes()):
        assert ("books/part.jsonl", "books") in list_names(plan_repetition(manifest_path))
    with (
        replace_file(path, path.read_bytes().replace(b" the ", b" and ")),
        pytest.raises(CrawlmillError, match=f"{path} has different content"),
    ):
        plan_repetition(manifest_path)


def test_a_rewritten_file_that_was_too_large_to_hash_is_refused(project, monkeypatch):
    path = project / "pages/part.jsonl"
    content = json.loads((project / "baseline/manifest.json").read_text())
    monkeypatch.setattr(provenance, "MAX_HASHED_BYTES", path.stat().st_size - 1)
    planned = plan_repetition(project / "baseline/manifest.json").provenance
    content["provenance"]["files"] = provenance.add_input_checksums(planned).model_dump()["files"]
    Path("large.json").write_text(json.dumps(content))
    plan_repetition("large.json")
    with replace_file(path, path.read_bytes()), pytest.raises(CrawlmillError, match="no recorded checksum"):
        plan_repetition("large.json")


def test_options_replace_the_recorded_ones(project):
    other = str(write_jsonl(Path("other.jsonl"), [generate_prose("other")]))
    manifest_path = project / "baseline/manifest.json"
    plan = plan_repetition(
        manifest_path, inputs=[other], settings={"quality.rule": "top", "quality.fraction": 0.5}
    )
    assert list_names(plan) == [("other.jsonl", "crawl"), ("part.jsonl", "books")]
    assert (plan.context.recipe.quality.column, plan.context.recipe.quality.threshold) == ("score", None)
    plan = plan_repetition(manifest_path, sources=[("books", other)], benchmarks=[f"quiz={other}"])
    assert list_names(plan)[2:] == [("other.jsonl", "books")]
    assert plan.context.recipe.benchmarks["quiz"].path == other


def test_a_run_cannot_replace_the_manifest_that_it_repeats(project):
    with pytest.raises(CrawlmillError, match="this run would replace it"):
        plan_repetition(
            project / "baseline/manifest.json", out=str(project / "baseline"), settings={"seed": 1}
        )


@pytest.mark.parametrize(("rule", "has_warning"), [("pareto", True), ("off", False)])
def test_a_manifest_without_provenance_warns_of_the_new_classifier(project, capsys, rule, has_warning):
    content = json.loads((project / "baseline/manifest.json").read_text())
    del content["provenance"]
    content["recipe"] |= {"steps": [], "block": {}, "quality": {"rule": rule}}
    Path("released.json").write_text(json.dumps(content))
    plan_repetition("released.json")
    assert ("an earlier default classifier" in capsys.readouterr().err) == has_warning


def test_a_manifest_without_provenance_gives_exactly_its_files(project, capsys):
    content = json.loads((project / "baseline/manifest.json").read_text())
    del content["provenance"]
    content["recipe"] |= {"steps": [], "block": {}}
    content["recipe"]["rules"]["gopher_quality"]["min_words"] = 5  # earlier releases accepted and ignored it
    Path("released.json").write_text(json.dumps(content))
    with replace_file(project / "pages/unread.jsonl", b'{"text": "a"}'):
        plan = plan_repetition("released.json")
    assert list_names(plan) == [(file["name"], file["source"]) for file in content["inputs"]]
    assert "from an earlier crawlmill" in capsys.readouterr().err
    with (
        replace_file(project / "books/part.jsonl", b'{"text": "a"}'),
        pytest.raises(CrawlmillError, match="13 bytes"),
    ):
        plan_repetition("released.json")


def test_a_crawl_is_repeated_with_the_same_files(tmp_path):
    with serve_directory(tmp_path / "mirror") as mirror:
        mirror.add_crawl("CC-MAIN-2025-05", [b""] * 9)
        original = create_plan(
            RunOptions("out", "extract", crawls=["2025-05"], limit=3, crawl_root=mirror.url)
        )
        inputs = [
            {
                "name": file.name,
                "url": file.file.url,
                "source": "crawl",
                "kind": "archive",
                "bytes": None,
                "documents": 1,
            }
            for file in original.context.inputs.files
        ]
        crawls = [{"id": "CC-MAIN-2025-05", "files": 3, "total_files": 9}]
        for recorded in (original.provenance.model_dump(), None):
            content = create_manifest_json(
                command="extract", inputs=inputs, crawls=crawls, provenance=recorded
            )
            Path("run.json").write_text(json.dumps(content))
            assert list_names(plan_repetition("run.json", command="extract")) == list_names(original)
        mirror.add_crawl("CC-MAIN-2025-05", [b""] * 10)
        with pytest.raises(CrawlmillError, match="has 10 files, not 9"):
            plan_repetition("run.json", command="extract")


def test_the_members_of_a_benchmark_group_are_pinned_to_their_revisions():
    content = create_manifest_json()
    settings = content["recipe"]["benchmarks"].pop("sample") | {"path": None}
    content["recipe"]["benchmarks"] = {"gpt3": settings}
    content["benchmarks"] = {"piqa": content["benchmarks"]["sample"] | {"revision": "abc"}}
    assert get_recorded_recipe(parse_manifest(content))["benchmarks"] == {
        "piqa": settings | {"revision": "abc"}
    }


@pytest.mark.parametrize("content", ["", "[]", '{"seed": 1}'])
def test_other_json_is_not_a_recipe(content):
    Path("recipe.json").write_text(content)
    with pytest.raises(CrawlmillError, match="not a manifest written by crawlmill"):
        plan_repetition("recipe.json")


def test_the_block_lists_and_benchmarks_of_an_update_are_repeated(project):
    content = json.loads((project / "baseline/manifest.json").read_text())
    block_list = Path("takedowns.txt").absolute()
    block_list.write_text("https://site9.example/\n")
    benchmark = write_jsonl(Path("later.jsonl").absolute(), [generate_prose("later", 30)])
    recipe = {
        "decontaminate": content["recipe"]["decontaminate"],
        "block": {"urls": [str(block_list)], "domains": [], "allow": []},
        "benchmarks": {"later": content["recipe"]["benchmarks"]["quiz"] | {"path": str(benchmark)}},
    }
    list_checksum = hashlib.sha256(compile_blocklist(BlockSettings(**recipe["block"]))).hexdigest()
    update = {"version": "0", "previous_fingerprint": "", "recipe": recipe, "blocklist_sha256": list_checksum}
    content["updates"] = [update | {"benchmarks": ["later"], "dropped": {}, "rewritten": [], "notes": []}]
    checksum = hashlib.sha256(benchmark.read_bytes()).hexdigest()
    content["benchmarks"]["later"] = content["benchmarks"]["quiz"] | {"sha256": checksum}
    Path("updated.json").write_text(json.dumps(content))
    repeated = plan_repetition("updated.json").context.recipe
    assert repeated.block.urls == [str(block_list)]
    assert repeated.block.domains == [str(project / "blocked.txt")]
    assert list(repeated.benchmarks) == ["quiz", "later"]
    write_jsonl(benchmark, [generate_prose("edited", 30)])
    with pytest.raises(CrawlmillError, match=r"benchmarks\.later has changed"):
        plan_repetition("updated.json")


def write_updated_manifest(benchmark_name, **recipe):
    """Write the format 1 fixture's manifest, with an update that checked `benchmark_name`."""
    content = json.loads((Path(__file__).parents[2] / "fixtures/format-1/run/manifest.json").read_text())
    block = BlockSettings(**recipe.pop("block", {}))
    update = {
        "version": "0",
        "previous_fingerprint": "",
        "recipe": {"block": block.model_dump(), "benchmarks": {}, "decontaminate": {}} | recipe,
        "blocklist_sha256": hashlib.sha256(compile_blocklist(block)).hexdigest() if block.urls else None,
    }
    content["updates"] = [
        update | {"benchmarks": [benchmark_name], "dropped": {}, "rewritten": [], "notes": []}
    ]
    Path("updated.json").write_text(json.dumps(content))


def open_repetition(**options):
    return Repetition.from_options(RunOptions(out="out", recipe="updated.json", **options))


def test_the_decontaminate_settings_of_an_update_are_repeated_or_refused():
    write_updated_manifest("sample", decontaminate={"action": "drop"})
    assert open_repetition().load_recipe({}).decontaminate.action == "drop"
    write_updated_manifest("later", decontaminate={"action": "drop"})
    with pytest.raises(CrawlmillError, match=r"decontaminate\.action = cut and drop"):
        open_repetition().load_recipe({})
    repetition = open_repetition(settings={"decontaminate.action": "cut"})
    assert repetition.load_recipe({}).decontaminate.action == "cut"


def test_a_repetition_warns_of_an_update_that_it_cannot_apply():
    block_list = Path("takedowns.txt").absolute()
    block_list.write_text("https://site1.example/\n")
    write_updated_manifest("later", block={"urls": [str(block_list)]})
    warnings = "\n".join(open_repetition().iter_warnings(uses_benchmarks=True))
    assert "does not apply" not in warnings
    warnings = "\n".join(open_repetition().iter_warnings(uses_benchmarks=False))
    assert "does not apply the benchmarks" in warnings
