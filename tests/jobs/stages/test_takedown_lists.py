"""The block lists that a run needs when it is deduplicated against an updated run."""

import pytest

from corpus.errors import CrawlmillError
from corpus.manifest import UpdateSummary
from filters.settings import BlockSettings
from jobs.stages.dedup.against import require_takedown_lists


def create_update(**lists):
    for path in lists.values():
        path.write_text("example.org\n")
    return UpdateSummary(
        version="0",
        previous_fingerprint="",
        recipe={"block": {name: [str(path)] for name, path in lists.items()}},
        blocklist_sha256=None,
        benchmarks=[],
        dropped={},
        rewritten=[],
        notes=[],
    )


@pytest.fixture
def updates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [
        create_update(urls=tmp_path / "first.txt"),
        create_update(urls=tmp_path / "second.txt", domains=tmp_path / "domains.txt"),
    ]


def test_the_error_names_the_list_of_every_update(updates, tmp_path):
    with pytest.raises(CrawlmillError) as error:
        require_takedown_lists("january", updates, BlockSettings(urls=["first.txt"]))
    assert str(error.value).splitlines()[1] == (
        f"Add --set block.urls=first.txt,{tmp_path}/second.txt --set block.domains={tmp_path}/domains.txt."
    )
    settings = BlockSettings(urls=["first.txt", "second.txt"], domains=["domains.txt"])
    require_takedown_lists("january", updates, settings)


def test_a_deleted_list_needs_a_replacement_of_its_kind(updates, tmp_path):
    for path in tmp_path.glob("*.txt"):
        path.unlink()
    require_takedown_lists("january", updates, BlockSettings(urls=["merged.txt"], domains=["moved.txt"]))
    with pytest.raises(CrawlmillError, match=r"Add --set block\.domains=\S+/domains\.txt\.$"):
        require_takedown_lists("january", updates, BlockSettings(urls=["merged.txt"]))
