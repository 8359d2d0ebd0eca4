"""The modules depend on each other in one direction only."""

import ast
import graphlib
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import pytest

from jobs.stages.registry import get_command_stages

ROOT = Path(__file__).resolve().parents[1]
ALLOWED_IMPORTS = {
    "corpus": set(),
    "filters": {"corpus"},
    "dedup": {"corpus"},
    "contamination": {"corpus"},
    "jobs": {"corpus", "filters", "dedup", "contamination"},
}
PROJECT_PACKAGES = {*ALLOWED_IMPORTS, "bench", "scripts", "tests"}


def list_imports(source):
    """Return the dotted name of everything imported, also inside functions and under TYPE_CHECKING."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "relative imports would hide a dependency from these tests"
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    return names


def find_import_cycle(sources):
    """Return the modules of one cycle, or None. `sources` maps module names to their code."""
    graph = {}
    for module, source in sources.items():
        imported = {name if name in sources else name.rpartition(".")[0] for name in list_imports(source)}
        graph[module] = imported & sources.keys()
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


@pytest.fixture(scope="module")
def sources():
    paths = (path for package in ALLOWED_IMPORTS for path in (ROOT / package).rglob("*.py"))
    return {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path.read_bytes()
        for path in paths
    }


def test_a_cycle_through_a_function_level_import_is_detected():
    cycle = find_import_cycle({"a.x": "from a import y", "a.y": "def f():\n    from a.x import value"})
    assert set(cycle) == {"a.x", "a.y"}


def test_there_is_no_import_cycle(sources):
    assert find_import_cycle(sources) is None


@pytest.mark.parametrize("package", ALLOWED_IMPORTS)
def test_a_package_imports_only_those_below_it(sources, package):
    forbidden = PROJECT_PACKAGES - ALLOWED_IMPORTS[package] - {package}
    modules = [module for module in sources if module.partition(".")[0] == package]
    violations = [
        (module, name)
        for module in modules
        for name in list_imports(sources[module])
        if name.partition(".")[0] in forbidden
    ]
    assert modules
    assert violations == []


def test_no_module_in_jobs_shadows_another():
    """spark-submit puts jobs/ first on sys.path."""
    jobs = ROOT / "jobs"
    names = {path.stem for path in jobs.glob("*.py")} - {"__init__"}
    names |= {path.parent.name for path in jobs.glob("*/__init__.py")}
    other_directories = [directory for directory in sys.path if Path(directory).resolve() != jobs]
    reserved_names = PROJECT_PACKAGES | sys.stdlib_module_names
    assert [
        name for name in names if name in reserved_names or PathFinder.find_spec(name, other_directories)
    ] == []


def test_tokenize_is_the_last_stage():
    """Publication uses the validation leak scanner of the last stage only."""
    assert get_command_stages("run")[-1].name == "tokenize"
