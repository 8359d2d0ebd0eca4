"""GPT-3's figure 4.2, the change in score against the clean fraction, as a self-contained SVG file."""

import io
import itertools
import math
import textwrap
import warnings
from collections import Counter
from collections.abc import Sequence

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.colors import TABLEAU_COLORS
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from contamination.scores.comparison import Comparison
from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.errors import translate_write_errors

SVG_NAMESPACE = 'xmlns="http://www.w3.org/2000/svg"'
FILE_SIGNATURE = f'<svg {SVG_NAMESPACE} class="crawlmill-scores"'  # starts every plot that may be overwritten
STYLE = {
    "text.parse_math": False,  # labels are user data, in which `$` is not markup
    "svg.fonttype": "none",  # text elements instead of glyph outlines
    "svg.hashsalt": "crawlmill",  # deterministic element ids
    "axes.grid": True,
    "grid.color": "0.9",
}
FIGURE_INCHES = (8, 5)
MARKERS = "osD^vPX"
MIN_Y_LIMIT = 0.01
MAX_LEGEND_ROWS = 20
MAX_LOCATION_LENGTH = 30
NOTE_WIDTH = 100  # characters


def write_plot(comparisons: Sequence[Comparison], path: str) -> str:
    """Write the plot to `path` and return its normalized URL. Only an earlier plot is overwritten."""
    url = filesystem.normalize_url(path)
    if not url.lower().endswith(".svg"):
        raise CrawlmillError(f"The plot is SVG, but --plot is {path}.\nUse a file name that ends in .svg.")
    svg = render_plot(comparisons)
    with translate_write_errors(url, "Set --plot to a writable location."):
        if filesystem.path_exists(url) and not filesystem.read_bytes(url).startswith(FILE_SIGNATURE.encode()):
            raise CrawlmillError(
                f"{url} exists and was not written by crawlmill.\nSet --plot to another path."
            )
        filesystem.write_bytes(url, svg.encode())
    return url


def render_plot(comparisons: Sequence[Comparison]) -> str:
    """Return the SVG document, which starts with FILE_SIGNATURE and ignores the user's matplotlibrc."""
    buffer = io.StringIO()
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # the viewer's fonts render the text
        figure = Figure(figsize=FIGURE_INCHES)
        axes = figure.add_subplot()
        _plot_comparisons(axes, comparisons)
        _format_axes(axes)
        no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(buffer, format="svg", bbox_inches="tight", metadata=no_metadata)
    after_root_name = buffer.getvalue().partition("<svg")[2]
    return FILE_SIGNATURE + after_root_name.replace(f" {SVG_NAMESPACE}", "", 1)


def _plot_comparisons(axes: Axes, comparisons: Sequence[Comparison]) -> None:
    """Plot each change with its interval. A legend names the points, since most cluster near (100%, 0%)."""
    labelled = zip(_build_labels(comparisons), comparisons, strict=True)
    styles = itertools.cycle(itertools.product(MARKERS, TABLEAU_COLORS))
    points: list[Line2D] = []
    omitted_labels = []
    for label, comparison in sorted(labelled, key=lambda pair: -abs(pair[1].change or 0)):
        if comparison.change is None:
            omitted_labels.append(label)
            continue
        marker, color = next(styles)
        if comparison.low is not None and comparison.high is not None:
            axes.vlines(comparison.clean_share, comparison.low, comparison.high, color=color, clip_on=False)
        points += axes.plot(
            comparison.clean_share,
            comparison.change,
            marker,
            color=color,
            label=f"{label}: {comparison.change:+.2%}",
            gid=f"point-{len(points)}",
            clip_on=False,
            zorder=3,
        )
    if points:
        column_count = math.ceil(len(points) / MAX_LEGEND_ROWS)
        axes.legend(
            handles=points, loc="upper left", bbox_to_anchor=(1.02, 1), ncols=column_count, frameon=False
        )
    if omitted_labels:
        note = f"Omitted (no clean examples, or a score of zero): {', '.join(omitted_labels)}"
        axes.text(0, -0.15, textwrap.fill(note, NOTE_WIDTH), transform=axes.transAxes, va="top")


def _format_axes(axes: Axes) -> None:
    y_limit = max(MIN_Y_LIMIT, *map(abs, axes.get_ylim())) if axes.has_data() else MIN_Y_LIMIT
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set(
        title="Score on the clean split against the score on all examples, with 95% intervals",
        xlabel="Fraction of examples that are clean",
        ylabel="Relative change in score",
        xlim=(0, 1),
        xticks=(0, 0.25, 0.5, 0.75, 1),
        ylim=(-y_limit, y_limit),
    )
    axes.xaxis.set_major_formatter(PercentFormatter(xmax=1))
    axes.yaxis.set_major_formatter(PercentFormatter(xmax=1))


def _build_labels(comparisons: Sequence[Comparison]) -> list[str]:
    """Return each benchmark's name, with the metric and the results file where the name is ambiguous."""
    benchmark_counts = Counter(comparison.benchmark for comparison in comparisons)
    metric_counts = Counter((comparison.benchmark, comparison.metric) for comparison in comparisons)
    labels = []
    for comparison in comparisons:
        label = comparison.benchmark
        same_metric_count = metric_counts[comparison.benchmark, comparison.metric]
        if benchmark_counts[comparison.benchmark] > same_metric_count:
            label += f" {comparison.metric}"
        if same_metric_count > 1:
            short_location = "/".join(comparison.results.split("/")[-2:])
            label += f" ({short_location[:MAX_LOCATION_LENGTH]})"
        # XML cannot contain control characters, even as character references.
        labels.append("".join(character if character.isprintable() else "\ufffd" for character in label))
    return labels
