"""Install a conda-forge package into .tools/NAME, without root: `python -m scripts.conda_tool NAME SPEC`."""

import asyncio
import shutil
import sys
from pathlib import Path

import rattler

TOOLS_DIRECTORY = Path(__file__).resolve().parents[1] / ".tools"


def ensure_installed(name: str, spec: str) -> Path:
    """Return the prefix .tools/`name`, after installing `spec` there if it does not exist."""
    prefix = TOOLS_DIRECTORY / name
    if not prefix.exists():
        try:
            asyncio.run(_install_package(spec, prefix))
        except Exception as error:  # rattler's errors have no narrower common base class
            sys.exit(f"Cannot install {spec} from conda-forge: {error}")
    return prefix


async def _install_package(spec: str, prefix: Path) -> None:
    """Install into a staging directory and rename it, so that an interrupted install leaves no `prefix`."""
    staging_directory = prefix.with_name(f"{prefix.name}.partial")
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir(parents=True)
    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=staging_directory / "repodata"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        staging_directory / "prefix",
        cache_dir=staging_directory / "packages",
        alternative_target_prefix=prefix,  # for the paths that are written into files, such as OpenSSL's
        show_progress=sys.stderr.isatty(),
    )
    (staging_directory / "prefix").rename(prefix)
    shutil.rmtree(staging_directory)


if __name__ == "__main__":
    ensure_installed(*sys.argv[1:])
