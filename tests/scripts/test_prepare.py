"""The set-up's installer, with the real uv."""

import os
import subprocess
import sys
import zipfile

import pytest

from scripts import prepare

WHEEL_MEMBERS = {
    "example.py": "print('imported')\n",
    "example-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: example\nVersion: 1\n",
    "example-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "example-1.dist-info/RECORD": "",
}


@pytest.mark.parametrize("link_mode", ["hardlink", "symlink"])
def test_an_install_leaves_no_cache_and_does_not_depend_on_one(link_mode, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "user-cache"))
    monkeypatch.setenv("UV_LINK_MODE", link_mode)
    monkeypatch.setattr(prepare, "UV_CACHE_DIRECTORY", tmp_path / "checkout-cache")
    wheel_path = tmp_path / "example-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel_path, "w") as wheel:
        for name, text in WHEEL_MEMBERS.items():
            wheel.writestr(name, text)
    python = tmp_path / "venv/bin/python"

    prepare.run_uv(["venv", "--python", sys.executable, tmp_path / "venv"])
    prepare.run_uv(["pip", "install", "--no-index", "--python", python, wheel_path])

    assert sorted(os.listdir(tmp_path)) == [wheel_path.name, "venv"]
    assert subprocess.check_output([python, "-c", "import example"], text=True) == "imported\n"
