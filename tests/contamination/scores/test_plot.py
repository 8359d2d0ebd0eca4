from xml.etree import ElementTree

import matplotlib
import pytest

from contamination.scores.comparison import Comparison
from contamination.scores.plot import render_plot, write_plot
from corpus.errors import CrawlmillError


def make_comparison(name="quiz", clean_share=0.25, change=-0.2, metric="acc", results="logs/a.jsonl"):
    interval = (None, None) if change is None else (change - 0.1, change + 0.3)
    return Comparison(name, results, metric, 4, 3, 1, clean_share, 0.5, 0.5, 0.4, change, *interval)


def render_texts(comparisons):
    return [text.text for text in ElementTree.fromstring(render_plot(comparisons)).iterfind(".//{*}text")]


def find_tick_marker(svg, axis, label):
    ticks = [group for group in svg.iterfind(".//{*}g") if group.get("id", "").startswith(f"{axis}tick")]
    (tick,) = [tick for tick in ticks if tick.findtext(".//{*}text") == label]
    return tick.find(".//{*}use")


def test_a_point_is_placed_at_its_clean_fraction_and_change():
    svg = ElementTree.fromstring(render_plot([make_comparison(), make_comparison("empty", 0, None)]))
    point = svg.find(".//*[@id='point-0']//{*}use")
    assert point.get("x") == find_tick_marker(svg, "x", "25%").get("x")
    assert point.get("y") == find_tick_marker(svg, "y", "\N{MINUS SIGN}20%").get("y")
    assert svg.find(".//*[@id='point-1']") is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["<b>&\0", r"$\frac{a$ and $x^2$", "_private", "한국어"])
def test_a_benchmark_name_is_plain_text(name):
    displayed_name = name.replace("\0", "\ufffd")
    assert f"{displayed_name}: -20.00%" in render_texts([make_comparison(name)])
    omitted_note = f"Omitted (no clean examples, or a score of zero): {displayed_name}"
    assert omitted_note in render_texts([make_comparison(name, 0, None)])


def test_ambiguous_names_are_qualified_by_metric_and_results_file():
    comparisons = [
        make_comparison(metric="f1"),
        make_comparison(results="/data/small/a.jsonl"),
        make_comparison(results="/data/large/a.jsonl"),
    ]
    expected = {"quiz f1", "quiz acc (small/a.jsonl)", "quiz acc (large/a.jsonl)"}
    assert {f"{label}: -20.00%" for label in expected} <= set(render_texts(comparisons))


def test_the_plot_is_deterministic_and_independent_of_the_matplotlib_configuration():
    expected = render_plot([make_comparison()])
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        assert render_plot([make_comparison()]) == expected


def test_a_plot_from_release_0_1_is_overwritten(tmp_path):
    path = tmp_path / "scores.svg"
    path.write_text('<svg xmlns="http://www.w3.org/2000/svg" class="crawlmill-scores" width="900"></svg>')
    write_plot([make_comparison()], str(path))
    assert "quiz: -20.00%" in path.read_text()


@pytest.mark.parametrize(
    ("name", "message"), [("scores.png", "ends in .svg"), ("file/scores.svg", "Cannot write .*\n.*--plot")]
)
def test_an_invalid_path_is_rejected(tmp_path, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(CrawlmillError, match=message):
        write_plot([make_comparison()], str(tmp_path / name))
