"""Bring .venv/ and Java up to date: `python3 -m scripts.prepare [--minimal] [EXTRA...]`.

It runs before .venv/ exists, so it uses only the standard library.
"""

import fcntl
import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path
from typing import TypedDict

from corpus.errors import CrawlmillError

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"
STATE_PATH = VENV / "crawlmill.json"
BYTECODE_STAMP_PATH = VENV / "bytecode-compiled"
TOOLS_DIRECTORY = ROOT / ".tools"
# uv and rattler have an environment of their own, because .venv/ may need a Python that rattler must fetch.
INSTALLER_DIRECTORY = TOOLS_DIRECTORY / "installer"
INSTALLER_PYTHON = INSTALLER_DIRECTORY / "bin" / "python"
UV_CACHE_DIRECTORY = TOOLS_DIRECTORY / "uv-cache"
JAVA_SPEC = "openjdk=21"
BASE_INSTALL = ""  # the name under which the package without extras is recorded
RETRY_REMEDY = "Fix that error and run make again."

# PySpark's launchers require an activated environment and Java on the PATH, so they are replaced by wrappers.
LAUNCHER_NAMES = ("spark-submit", "spark-class", "pyspark")
LAUNCHER_TEMPLATE = """\
#!/bin/sh
# Written by crawlmill's `make`: PySpark's launcher, with this environment's Python and a supported Java.
bin=$(CDPATH= cd -- "$(dirname -- "$(readlink -f -- "$0" || echo "$0")")" && pwd)
JAVA_HOME=$(cd "$bin/../.." && "$bin/python" -m scripts.java_home) || exit
for SPARK_HOME in "$bin"/../lib/python*/site-packages/pyspark; do break; done
PATH=$bin:$PATH
export JAVA_HOME SPARK_HOME PATH
exec "$SPARK_HOME/bin/{name}" "$@"
"""


class VenvState(TypedDict):
    """The contents of STATE_PATH."""

    root: str  # the checkout in which the environment was created
    python: str  # the contents of .python-version at that time
    extras: dict[str, str]  # by installed extra: the SHA-256 of the dependency files


def prepare_checkout(extras: list[str]) -> None:
    """Install the package with `extras`, and a Java if there is no supported one."""
    is_first_install = not STATE_PATH.exists()
    install_packages([BASE_INSTALL, *extras])
    if is_first_install:
        print("Compiling kernels", flush=True)
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        subprocess.run([PYTHON, "-m", "jobs.warm_up"], cwd=ROOT, env=environment)  # a run does not require it
    if not _has_supported_java():
        print(f"No Java that Spark supports was found: installing {JAVA_SPEC} into .tools/java", flush=True)
        _install_conda_package("java", JAVA_SPEC, "Install OpenJDK 21 and set JAVA_HOME.")


def optimize_startup() -> None:
    """Build what shortens the start of later commands: bytecode, and the archive of Spark's classes."""
    if sys.dont_write_bytecode:  # as in many containers, where each process would then compile every import
        directories = [path.parent for path in ROOT.glob("*/__init__.py")]
        if not BYTECODE_STAMP_PATH.exists():
            directories.append(VENV / "lib")
        subprocess.run([PYTHON, "-W", "ignore", "-m", "compileall", "-qq", "-j0", *directories])
        BYTECODE_STAMP_PATH.touch()  # even after an error: some packages include files that do not compile
    _run_module(["jobs.class_archive"], RETRY_REMEDY)


def install_packages(extras: list[str]) -> None:
    """Install the package with `extras`, at the versions in constraints.txt, unless they are up to date."""
    known_extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    if unknown_extras := set(extras) - {BASE_INSTALL, *known_extras}:
        raise CrawlmillError(
            f"Unknown extra {min(unknown_extras)}. Set EXTRAS to some of: {', '.join(known_extras)}."
        )
    state = _ensure_venv()
    dependency_files = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    digest = hashlib.sha256(dependency_files).hexdigest()
    if all(state["extras"].get(extra) == digest for extra in extras):
        return
    print("Installing packages into .venv/", flush=True)
    extra_names = ",".join(extra for extra in extras if extra != BASE_INSTALL)
    requirement = f".[{extra_names}]" if extra_names else "."
    # PySpark is published as source. Deflating its 450 MB of jars into a temporary wheel takes half a minute.
    build_option = "--config-settings-package=pyspark:--build-option=--compression=stored"
    options = ["--python", PYTHON, "--constraint", "constraints.txt", build_option]
    run_uv(["pip", "install", *options, "--editable", requirement])
    _write_launchers()
    BYTECODE_STAMP_PATH.unlink(missing_ok=True)
    state["extras"] |= dict.fromkeys(extras, digest)
    temporary_path = STATE_PATH.with_suffix(".partial")
    temporary_path.write_text(json.dumps(state))
    temporary_path.replace(STATE_PATH)


def _ensure_venv() -> VenvState:
    """Return the state of .venv/, after creating it if it is missing, incomplete or outdated."""
    initial_state = VenvState(root=str(ROOT), python=(ROOT / ".python-version").read_text(), extras={})
    state: VenvState = json.loads(STATE_PATH.read_text()) if STATE_PATH.exists() else initial_state
    # An environment contains absolute paths, so it is recreated if the checkout or Python has moved.
    is_current = state.get("root") == initial_state["root"] and state.get("python") == initial_state["python"]
    if is_current and PYTHON.exists() and (VENV / "bin" / "pip").exists():
        return state
    shutil.rmtree(VENV, ignore_errors=True)
    run_uv(["venv", "--seed", "--python", _find_python(initial_state["python"].strip()), VENV])
    return initial_state


def _find_python(pinned_version: str) -> Path:
    """Return this interpreter if it has `pinned_version` or the user chose it. Otherwise fetch one."""
    if os.environ.get("PYTHON") or sysconfig.get_python_version() == pinned_version:
        return Path(sys.executable)
    name = f"python-{pinned_version}"
    print(f"Python {pinned_version} was not found: installing it into .tools/{name}", flush=True)
    _install_conda_package(name, f"python={pinned_version}", f"Install Python {pinned_version}.")
    return TOOLS_DIRECTORY / name / "bin" / "python"


def _install_conda_package(name: str, spec: str, remedy: str) -> None:
    """Install `spec` into .tools/`name`, replacing what is there."""
    _ensure_installer("py-rattler")
    shutil.rmtree(TOOLS_DIRECTORY / name, ignore_errors=True)
    _run_module(["scripts.conda_tool", name, spec], remedy, INSTALLER_PYTHON)


def _ensure_installer(package: str) -> None:
    """Install `package` into INSTALLER_DIRECTORY, at its version in constraints.txt."""
    if not (INSTALLER_PYTHON.exists() and (INSTALLER_DIRECTORY / "bin" / "pip").exists()):
        remedy = "Use another Python with make PYTHON=PATH."
        _run_module(["venv", "--clear", INSTALLER_DIRECTORY], remedy, sys.executable)
    options = ["--quiet", "--disable-pip-version-check", "--constraint", "constraints.txt"]
    _run_module(["pip", "install", *options, package], RETRY_REMEDY, INSTALLER_PYTHON)


@functools.cache
def _prepare_uv() -> None:
    """Install uv, and pass it the package index that pip is configured with, which uv does not read."""
    _ensure_installer("uv")
    command = [INSTALLER_PYTHON, "-m", "pip", "config", "list"]
    pip_config = subprocess.run(command, capture_output=True, text=True).stdout
    if index_urls := re.findall(r"^[:\w]+\.index-url='(.*)'$", pip_config, re.MULTILINE):
        os.environ.setdefault("UV_DEFAULT_INDEX", index_urls[-1])  # the environment's value is listed last


def run_uv(arguments: list[str | Path]) -> None:
    """Run uv with a cache of its own, which is kept only for a retry after a failure.

    If the index sends no caching headers, as some mirrors do, uv's default cache grows by 2 GB of PySpark
    with every install.
    """
    _prepare_uv()
    os.environ["UV_LINK_MODE"] = "hardlink"  # symbolic links would not outlive the cache
    options: list[str | Path] = ["--quiet", "--system-certs", "--cache-dir", UV_CACHE_DIRECTORY]
    _run_module(["uv", *options, *arguments], RETRY_REMEDY, INSTALLER_PYTHON)
    shutil.rmtree(UV_CACHE_DIRECTORY)


def _write_launchers() -> None:
    for name in LAUNCHER_NAMES:
        path = VENV / "bin" / name
        path.unlink(missing_ok=True)  # it may be a link into an installer's cache
        path.write_text(LAUNCHER_TEMPLATE.format(name=name))
        path.chmod(0o755)


def _has_supported_java() -> bool:
    return subprocess.run([PYTHON, "-m", "scripts.java_home"], cwd=ROOT, capture_output=True).returncode == 0


def _run_module(arguments: list[str | Path], remedy: str, python: str | Path = PYTHON) -> None:
    """Run `python -m` with `arguments`. Raise CrawlmillError with `remedy` if it fails."""
    if subprocess.run([python, "-m", *arguments], cwd=ROOT).returncode:
        raise CrawlmillError(f"Set-up failed in {arguments[0]}, with the error above.\n{remedy}")


if __name__ == "__main__":
    fcntl.flock(os.open(ROOT / "Makefile", os.O_RDONLY), fcntl.LOCK_EX)  # serializes concurrent makes
    requested_extras = [argument for argument in sys.argv[1:] if argument != "--minimal"]
    try:
        prepare_checkout([*requested_extras, *os.environ.get("EXTRAS", "").replace(",", " ").split()])
        if "--minimal" not in sys.argv:
            optimize_startup()
    except CrawlmillError as error:
        sys.exit(str(error))
