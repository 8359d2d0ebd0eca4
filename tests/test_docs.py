"""The docs are true of the code: their commands run, their links resolve, and the settings are current."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from jobs.api import open_run
from jobs.sample import crawl as sample
from scripts import generate_settings_docs
from tests.support import mock_servers

ROOT = Path(__file__).resolve().parents[1]
DOC_PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_the_readmes_commands_run_and_print_its_summary(tmp_path):
    """All but `make test`, which is running this. The crawl comes from a mirror of the sample."""
    for name in ("Makefile", ".python-version", "scripts", "corpus", ".venv"):
        (tmp_path / name).symlink_to(ROOT / name)
    crawl, benchmark = sample.write_sample(tmp_path / "sample")
    (tmp_path / "warcs").symlink_to(crawl)
    (tmp_path / "quiz.jsonl").symlink_to(benchmark)
    lines = "".join(find_code_blocks(ROOT / "README.md", "sh")).splitlines()
    commands = [line for line in lines if not line.startswith("make test")]
    outputs = []
    with mock_servers.serve_directory(tmp_path / "mirror") as mirror:
        mirror.add_crawl("CC-MAIN-2025-05", [path.read_bytes() for path in sorted(crawl.rglob("*.warc.gz"))])
        for command in commands:
            environment = os.environ | {"CRAWL_ROOT": mirror.url if "CRAWL=" in command else ""}
            process = subprocess.run(
                command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert process.returncode == 0, f"{command}\n{process.stderr}"
            outputs.append(process.stdout)

    def remove_timings(text):
        return re.sub(r"\d+\.\d s", "", text).split()

    [expected_summary] = find_code_blocks(ROOT / "README.md", "text")
    assert remove_timings(outputs[0].partition("Wrote ")[0]) == remove_timings(expected_summary)
    assert open_run(tmp_path / "taste").manifest["crawls"][0]["id"] == "CC-MAIN-2025-05"
    assert (tmp_path / "megatron/train.idx").exists()


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == generate_settings_docs.render_settings_page(), (
        "run make docs"
    )


@pytest.mark.parametrize("page", DOC_PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    text = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
