"""Finds a Java installation that Spark supports. Standard library only: the set-up scripts import it."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from corpus.errors import CrawlmillError

CHECKOUT_JAVA_DIRECTORY = Path(__file__).resolve().parents[2] / ".tools" / "java"  # installed by `make`
SUPPORTED_VERSIONS = (17, 21, 25)
MACOS_STUB = Path("/usr/bin/java")  # exists even without Java, and may open a dialog when it is run
COMMAND_TIMEOUT_SECONDS = 30


class _JavaInstallation(NamedTuple):
    java_home: Path
    major_version: int


def find_java_home() -> Path:
    """Return the first supported installation in $JAVA_HOME, on the PATH or in the checkout."""
    rejections = []
    for launcher in _iter_launchers():
        if installation := _inspect_launcher(launcher):
            if _is_supported(installation.major_version):
                return installation.java_home
            rejections.append(f"{installation.java_home} is Java {installation.major_version}")
    required_versions = " or ".join(str(version) for version in SUPPORTED_VERSIONS if _is_supported(version))
    cause = ", ".join(dict.fromkeys(rejections)) or "none was found"
    raise CrawlmillError(
        f"Spark needs Java {required_versions}, and {cause}.\n"
        "In a checkout, `make setup` installs one without root. Or install OpenJDK 21 and set JAVA_HOME."
    )


def _iter_launchers() -> Iterator[Path]:
    """Yield the distinct `java` executables, in order of precedence."""
    java_home = os.environ.get("JAVA_HOME")
    directories = [
        *([Path(java_home, "bin")] if java_home else []),
        *filter(None, os.get_exec_path()),
        CHECKOUT_JAVA_DIRECTORY / "lib/jvm/bin",
        CHECKOUT_JAVA_DIRECTORY / "bin",
    ]
    executables = (shutil.which("java", path=str(directory)) for directory in directories)
    for launcher in dict.fromkeys(Path(path).resolve() for path in executables if path):
        if sys.platform != "darwin" or launcher != MACOS_STUB:
            yield launcher
        elif default_java_home := _capture_output("/usr/libexec/java_home", "--failfast").strip():
            yield Path(default_java_home, "bin", "java")


def _inspect_launcher(launcher: Path) -> _JavaInstallation | None:
    """Return the installation that `launcher` starts, or None if it starts none.

    The launcher is executed only if it has no `release` file, as with a version manager's shim.
    """
    java_home = launcher.parent.parent
    release_path = java_home / "release"
    release = release_path.read_text(errors="replace") if release_path.is_file() else ""
    if version_match := re.search(r'^JAVA_VERSION="?(?:1\.)?(\d+)', release, re.MULTILINE):
        return _JavaInstallation(java_home, int(version_match[1]))
    properties = _capture_output(str(launcher), "-XshowSettings:properties", "-version")
    version_match = re.search(r"java\.specification\.version = (?:1\.)?(\d+)", properties)
    java_home_match = re.search(r"java\.home = (.+)", properties)
    if version_match and java_home_match:
        return _JavaInstallation(Path(java_home_match[1].strip()), int(version_match[1]))
    return None


def _capture_output(*command: str) -> str:
    """Return the command's stdout and stderr, or an empty string if it fails."""
    try:
        process = subprocess.run(
            command, input=b"", capture_output=True, timeout=COMMAND_TIMEOUT_SECONDS, check=True
        )
    except OSError, subprocess.SubprocessError:
        return ""
    return os.fsdecode(process.stdout + process.stderr)


def _is_supported(major_version: int) -> bool:
    if major_version != 25:
        return major_version in SUPPORTED_VERSIONS
    from importlib import metadata

    return not metadata.version("pyspark").startswith("4.1.")  # Spark 4.2 added support for Java 25
