import stat
import sys

import pytest

from corpus.io.cache import get_cache_directory

get_uncached_directory = get_cache_directory.__wrapped__


def test_the_cache_is_under_xdg_cache_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert get_uncached_directory() == tmp_path / "crawlmill"
    assert (tmp_path / "crawlmill").is_dir()


@pytest.mark.skipif(sys.platform != "linux", reason="executors run on Linux")
def test_an_unwritable_cache_is_replaced_by_a_private_directory(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file/cache"))
    monkeypatch.delenv("XDG_RUNTIME_DIR", raising=False)
    assert stat.S_IMODE(get_uncached_directory().stat().st_mode) == 0o700
