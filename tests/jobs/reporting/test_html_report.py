import dataclasses
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

from corpus.manifest_reader import parse_manifest
from jobs.formatting import format_size
from jobs.reporting.html_report import estimate_snapshot_hours
from jobs.store.run_reader import open_run
from tests.support.manifests import create_manifest_json

BROWSER_NAMES = ["chromium", "chromium-browser", "google-chrome"]
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
PHONE_WIDTH = 360


@pytest.fixture(scope="module")
def browser():
    executable_path = next(filter(None, map(shutil.which, BROWSER_NAMES)), None)
    if not executable_path:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=OFFLINE_FLAGS)


@pytest.fixture
def open_report(browser):
    """Opens a run's report with every section expanded. A log message, dialog or request fails the test."""
    context = browser.new_context(offline=True)
    unexpected_events = []

    def open_page(output_directory, width=1200):
        report_url = (output_directory / "report.html").as_uri()
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        for event_name in ("console", "pageerror"):
            page.on(event_name, unexpected_events.append)
        page.on("dialog", lambda dialog: (unexpected_events.append(dialog), dialog.dismiss()))
        page.on("request", lambda request: request.url == report_url or unexpected_events.append(request))
        page.goto(report_url)
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        return page

    yield open_page
    context.close()
    assert unexpected_events == []


def read_cells(page, row_selector):
    script = "rows => rows.map(row => [...row.children].map(cell => cell.innerText.trim()))"
    return page.eval_on_selector_all(row_selector, script)


def sum_column(page, table_id, column_index):
    return sum(int(row[column_index]) for row in read_cells(page, f"#{table_id} tr")[1:])


@pytest.mark.parametrize("fixture_name", ["sample_run", "injection_run", "overlap_run", "empty_run"])
def test_the_numbers_equal_those_in_the_manifest(open_report, fixture_name, request):
    output_directory = request.getfixturevalue(fixture_name)
    page = open_report(output_directory)
    manifest = open_run(output_directory).manifest
    documents = manifest["documents"]
    assert page.inner_text("#read") == str(documents["read"])
    assert page.inner_text("#kept") == str(documents["kept"])
    for stage in manifest["stages"]:
        [stage_row] = read_cells(page, f"#stage-{stage['name']}")
        assert stage_row[2] == str(stage["documents_out"])
        reason_rows = read_cells(page, f"#reasons-{stage_row[0]} summary")
        assert {row[0]: -int(row[2].replace("−", "-")) for row in reason_rows} == stage["dropped"]
        assert [stage["name"], "", f"{stage['seconds']:.1f} s"] in read_cells(page, "#seconds tr")
    assert stage_row[4] == f"{format_size(documents['text_bytes'])} text"
    assert [row[:7] for row in read_cells(page, "#overlaps tr")[1:]] == [
        [name, *(str(benchmark[key]) for key in ("n", "total", "removed", "dirty", "too_short", "clean"))]
        for name, benchmark in manifest["benchmarks"].items()
    ]
    assert sum_column(page, "languages", 2) == documents["read"]
    assert sum_column(page, "lengths", 3) == documents["kept"]
    if manifest["command"] == "run":
        _, filter_stage, dedup_stage, *_ = manifest["stages"]
        assert page.inner_text("#tokens") == f"{manifest['tokens']:,}"
        assert page.inner_text("#passed") == str(filter_stage["documents_out"])
        assert page.inner_text("#failed") == str(filter_stage["dropped"]["quality"])
        assert sum_column(page, "cluster-sizes", 3) == sum(dedup_stage["dropped"].values())


def test_crawled_markup_and_urls_are_escaped_and_addresses_are_masked(open_report, injection_run):
    page = open_report(injection_run)
    for section_id in ("funnel", "quality", "duplicates", "benchmarks"):
        text = page.inner_text(f"#{section_id}")
        assert "<script>" in text
        assert "javascript:alert" in text
    assert "<script>.example" in page.inner_text("#hosts-read")
    assert page.locator("script, img, [onerror], a:not(nav a)").count() == 0
    assert page.title().startswith("crawlmill")
    source = (injection_run / "report.html").read_text()
    assert "[MaskedEmail]" in source
    assert not any(substring in source for substring in ("ada@", "\x1b", "\u202e"))


def test_the_content_security_policy_blocks_an_injected_script(browser, sample_run, tmp_path):
    source = (sample_run / "report.html").read_text()
    modified_path = tmp_path / "modified.html"
    modified_path.write_text(source.replace("<main>", "<script>document.title = 'run'</script><main>"))
    page = browser.new_page()
    page.goto(modified_path.as_uri())
    assert page.locator("script").count() == 1
    assert page.title().startswith("crawlmill")


def test_overlapping_words_and_differences_between_duplicates_are_highlighted(open_report, injection_run):
    page = open_report(injection_run)
    [highlighted] = page.locator("#benchmarks mark").all_inner_texts()
    assert len(highlighted.split()) == 13
    assert highlighted in open_run(injection_run).examples("quiz")[1]["text"]
    assert page.locator("#duplicates mark").all_inner_texts() == ["unlike"]


@pytest.mark.parametrize("fixture_name", ["sample_run", "injection_run"])
def test_the_page_fits_the_width_of_a_phone(open_report, fixture_name, request):
    page = open_report(request.getfixturevalue(fixture_name), PHONE_WIDTH)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE_WIDTH


def test_the_snapshot_estimate_scales_the_cost_per_page():
    content = create_manifest_json()
    content["inputs"][0].update(kind="archive", documents=1_000_000)
    content["inputs"][1].update(kind="jsonl", documents=5)
    content["time"].update(extract_core_seconds=7200, publish_seconds=100, cores=4)
    extract_stage, filter_stage, *_ = content["stages"]
    content["stages"] = [extract_stage | {"seconds": 2000}, filter_stage | {"seconds": 800}]
    estimate = estimate_snapshot_hours(parse_manifest(content))
    expected = {"page_count": 1e6, "extract_hours": 6000, "other_hours": 3000}
    assert dataclasses.asdict(estimate) == pytest.approx(expected)
    assert estimate_snapshot_hours(parse_manifest(content | {"inputs": content["inputs"][1:]})) is None
