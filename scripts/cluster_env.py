"""Pack an environment for `spark-submit --archives`: `python -m scripts.cluster_env`.

It contains conda-forge's Python and this environment's installed packages, so executors match the driver.
"""

import sys
import sysconfig
import tarfile
import tomllib
from importlib import metadata
from pathlib import Path

from isal import igzip

from corpus.io import filesystem
from scripts.conda_tool import ensure_installed

ROOT = Path(__file__).resolve().parents[1]
ARCHIVE_PATH = ROOT / "dist" / "environment.tar.gz"
PYTHON_VERSION = sysconfig.get_python_version()
SITE_PACKAGES = f"lib/python{PYTHON_VERSION}/site-packages"
TAR_BUFFER_BYTES = 1 << 16


def pack_environment(python_prefix: Path, archive_path: Path) -> None:
    """Write the Python installation at `python_prefix`, the installed packages and crawlmill's source."""
    excluded_names = _list_excluded_names()

    def filter_member(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if member.name in excluded_names:
            return None
        # An integer mtime needs no extended header, and is the precision that .pyc files record.
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(member.mtime), deep=False)

    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    source_packages = pyproject["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    with (
        filesystem.open_atomic(str(archive_path), checksum=False) as file,
        igzip.open(file, "wb") as compressed_file,
        tarfile.open(fileobj=compressed_file, mode="w|", bufsize=TAR_BUFFER_BYTES) as tar,
    ):
        for path in sorted(python_prefix.iterdir()):
            tar.add(path, path.name, filter=filter_member)
        tar.dereference = True  # an installer may have linked packages to its cache
        tar.add(sysconfig.get_path("purelib"), SITE_PACKAGES, filter=filter_member)
        for name in source_packages:
            tar.add(ROOT / name, f"{SITE_PACKAGES}/{name}", filter=filter_member)
        tar.add(ROOT / "scripts/cluster_site.py", f"{SITE_PACKAGES}/sitecustomize.py", filter=filter_member)


def _list_excluded_names() -> set[str]:
    """Return the archive members that executors do not need."""
    # The editable install's .pth files point to the checkout.
    path_files = [file for file in metadata.files("crawlmill") or () if file.suffix == ".pth"]
    return {
        "conda-meta",
        "include",
        "share",
        f"{SITE_PACKAGES}/pyspark/jars",  # 450 MB, which the cluster already has
        *(f"{SITE_PACKAGES}/{file}" for file in path_files),
    }


if __name__ == "__main__":
    print(f"Packing Python {PYTHON_VERSION} and the packages of .venv/", flush=True)
    try:
        pack_environment(
            ensure_installed(f"python-{PYTHON_VERSION}", f"python={PYTHON_VERSION}"), ARCHIVE_PATH
        )
    except OSError as error:
        sys.exit(f"Cannot write {ARCHIVE_PATH}: {error}")
    megabytes = ARCHIVE_PATH.stat().st_size / 1e6
    print(f"Wrote {ARCHIVE_PATH.relative_to(ROOT)}, {megabytes:.0f} MB. See docs/clusters.md.")
