import pickle
import shutil
import subprocess
import sys

import pytest

from corpus import schema
from corpus.errors import CrawlmillError
from filters.user_steps import load_user_step
from jobs.store.cache_keys import compute_cache_key

DOCUMENTS = schema.build_batch(schema.DOCUMENTS, 2, origin=["a:0", "a:1"], text=["one", "two"], quality=0.5)


@pytest.fixture
def create_step(tmp_path, monkeypatch):
    """Return a function that writes and loads a step that returns the given expression."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write_and_load(expression, module_name="custom"):
        path = tmp_path / f"{module_name.replace('.', '/')}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"import numpy as np, pyarrow as pa\ndef run(batch):\n    return {expression}\n")
        return load_user_step(f"{module_name}:run", tmp_path)

    return write_and_load


@pytest.mark.parametrize(
    ("expression", "scores", "texts", "reasons"),
    [
        ("{'quality': np.float32([0.25, 3])}", [0.25, 3], ["one", "two"], [None, None]),
        ("{'reason': [None, 'spam']}", [0.5, 0.5], ["one", "two"], [None, "spam"]),
        ("{'reason': [None, 'rule v2.1.4.1']}", [0.5, 0.5], ["one", "two"], [None, "rule v2.1.4.1"]),
        ("{'reason': [None, None]}", [0.5, 0.5], ["one", "two"], [None, None]),
        ("pa.table({'text': ['ONE', ' ']})", [0.5, 0.5], ["ONE", " "], [None, "empty"]),
        ("{'quality': [1, None], 'reason': [None, 'odd']}", [1, 0.5], ["one", "two"], [None, "odd"]),
    ],
)
def test_step_returns_scores_reasons_or_text(create_step, expression, scores, texts, reasons):
    result = create_step(expression).filter_batch(DOCUMENTS)
    assert result.documents == schema.replace_columns(DOCUMENTS, quality=scores, text=texts)
    assert result.reasons.to_pylist() == reasons


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("None", "returned NoneType"),
        ("{'reasons': ['a', 'b']}", r"keys \['reasons'\]"),
        ("{'my score': [1, 2]}", r"keys \['my score'\]"),
        ("{'score': [{'a': 1}] * 2}", "not of struct"),
        ("{'score': np.uint64([1 << 63, 0])}", "not in range"),
        ("batch", "keys"),
        ("{'quality': [1]}", "1 values .* for 2 documents"),
        ("{'quality': ['1', '2']}", "numbers"),
        ("{'quality': np.ones((2, 1))}", "numbers"),
        ("{'quality': 1}", "numbers"),
        ("{'quality': [1, np.nan]}", "for a:1"),
        ("{'text': [None, 'b']}", "for a:0"),
        ("{'text': 'ab'}", "not one str"),
        ("{'reason': [True, False]}", "not of bool"),
        ("{'reason': ['', 'spam']}", "None to keep"),
        ("{'reason': ['\\x1b[2J', None]}", "short name"),
        ("{'reason': [None, 'ip:151.101.65.140']}", "'ip:151.101.65.140', which has an IP address"),
        ("{'reason': ['from 2a00:1450::1', None]}", "IP address"),
        ("1 / 0", r"(?s)a:0: ZeroDivisionError.*custom\.py, line 3"),
        ("__import__('sys').exit(0)", "SystemExit"),
    ],
)
def test_invalid_result_raises_a_two_line_error(create_step, expression, message):
    with pytest.raises(CrawlmillError, match=message) as error_info:
        create_step(expression).filter_batch(DOCUMENTS)
    assert str(error_info.value).count("\n") <= 1
    assert "\x1b" not in str(error_info.value)


def test_step_runs_in_a_process_without_its_file(create_step, tmp_path):
    payload = pickle.dumps((create_step("{'quality': [7, 8]}", "package.custom"), DOCUMENTS))
    (tmp_path / "package/custom.py").unlink()
    code = (
        "import pickle, sys; step, documents = pickle.load(sys.stdin.buffer); "
        "print(step.filter_batch(documents).documents['quality'].tolist())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], input=payload).strip() == b"[7.0, 8.0]"


def test_editing_the_source_changes_the_cache_key_and_the_result(create_step):
    original = create_step("{'quality': [1, 1]}")
    edited = create_step("{'quality': [2, 2]}")
    assert compute_cache_key(original) != compute_cache_key(edited)
    assert compute_cache_key(original) == compute_cache_key(create_step("{'quality': [1, 1]}"))
    assert original.filter_batch(DOCUMENTS).documents["quality"].to_pylist() == [1, 1]
    assert edited.filter_batch(DOCUMENTS).documents["quality"].to_pylist() == [2, 2]


def test_user_module_does_not_shadow_a_package_of_the_same_name(create_step):
    filters_package = sys.modules["filters"]
    step = create_step("{'reason': ['x', 'y']}", "filters")
    assert step.filter_batch(DOCUMENTS).reasons.to_pylist() == ["x", "y"]
    assert sys.modules["filters"] is filters_package


def test_search_falls_back_to_the_working_directory_and_installed_packages(
    create_step, tmp_path, monkeypatch
):
    expected = create_step("{}")
    monkeypatch.chdir(tmp_path)
    assert load_user_step("custom:run", tmp_path / "elsewhere") == expected
    assert "def loads" in load_user_step("json:loads", None).module.source


def test_step_that_cannot_load_is_rejected_on_the_driver(create_step, tmp_path):
    create_step("{}")
    for name, message in [
        ("custom", "not module:function"),
        ("custom.py:run", "not module:function"),
        ("custom:other", "no function other"),
        ("absent.module:run", r"absent/module\.py"),
    ]:
        with pytest.raises(CrawlmillError, match=message):
            load_user_step(name, tmp_path)
    with pytest.raises(CrawlmillError, match="while loading: SyntaxError"):
        create_step("(")


IMPORT_LAYOUTS = {
    "sibling": ("custom", "import limits\ndef run(batch):\n    return limits.score(batch)", "limits.py"),
    "inside_function": (
        "custom",
        "def run(batch):\n    from library.limits import score\n    return score(batch)",
        "library/limits.py",
    ),
    "relative": ("library.custom", "from .limits import score as run", "library/limits.py"),
    "name_of_a_crawlmill_package": ("custom", "from corpus import score as run", "corpus.py"),
    "indirect": ("custom", "from wrapper import score as run", "limits.py"),
    "computed_name": ("custom", "run = __import__('lim' + 'its').score", "limits.py"),
    "extended_path": (
        "custom",
        "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/extra')\n"
        "def run(batch):\n    import limits\n    return limits.score(batch)",
        "extra/limits.py",
    ),
}


def write_module(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(source)


@pytest.mark.parametrize("layout", IMPORT_LAYOUTS)
def test_local_imports_are_in_the_cache_key_and_are_sent_to_workers(tmp_path, layout):
    module_name, source, imported_path = IMPORT_LAYOUTS[layout]
    directory = tmp_path / "code"
    write_module(directory / f"{module_name.replace('.', '/')}.py", source)
    write_module(directory / "wrapper.py", "from limits import *")
    write_module(directory / "limits.py", "score = None")  # shadowed by the extended path
    steps = []
    for score in (1, 2, 1):
        write_module(directory / imported_path, f"def score(batch):\n    return {{'quality': [{score}] * 2}}")
        steps.append(load_user_step(f"{module_name}:run", directory))
    assert compute_cache_key(steps[0]) == compute_cache_key(steps[2]) != compute_cache_key(steps[1])
    assert [step.filter_batch(DOCUMENTS).documents["quality"][0].as_py() for step in steps] == [1, 2, 1]
    assert sys.modules.keys().isdisjoint(["limits", "library", "wrapper"])

    shutil.rmtree(directory)
    code = (
        "import pickle, sys; step, documents = pickle.load(sys.stdin.buffer); "
        "print(step.filter_batch(documents).documents['quality'].tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps((steps[1], DOCUMENTS)))
    assert output.strip() == b"[2.0, 2.0]"


def test_libraries_and_crawlmill_are_not_sent_to_workers(tmp_path):
    write_module(
        tmp_path / "custom.py", "import json, numpy.linalg, limits\nfrom corpus import schema\nrun = id"
    )
    write_module(tmp_path / "limits.py", "import pyarrow.compute")
    write_module(tmp_path / "json.py", "raise ValueError")
    assert [module.name for module in load_user_step("custom:run", tmp_path).module.imports] == ["limits"]


def test_error_in_an_imported_module_names_its_line(tmp_path):
    write_module(tmp_path / "custom.py", "from limits import run")
    write_module(tmp_path / "limits.py", "def run(batch):\n    return 1 / 0")
    with pytest.raises(CrawlmillError, match=r"limits\.py, line 2"):
        load_user_step("custom:run", tmp_path).filter_batch(DOCUMENTS)
