"""The Jinja environment of the report and the data set cards."""

import functools
import json
import re
from pathlib import Path

import jinja2

from jobs.formatting import format_count, format_percentage, format_reasons, format_size

MAX_MARKDOWN_NAME_LENGTH = 80


def render_template(name: str, /, **variables: object) -> str:
    """Return the rendered file `name` from templates/. Values are escaped in .html files only."""
    return _create_environment().get_template(name).render(variables)


@functools.cache
def _create_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=jinja2.select_autoescape(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        integer="{:,}".format,
        count_of=format_count,
        size=format_size,
        percent_of=format_percentage,
        list_reasons=format_reasons,
        approximate=_format_approximate,
        abbreviate=_abbreviate_count,
        truncate_to=_truncate_text,
        escape_markdown=_escape_markdown,
        escape_cell=_escape_markdown_cell,
        json_string=functools.partial(json.dumps, ensure_ascii=False),
    )
    return environment


def _format_approximate(number: float) -> str:
    """Return `number` as an integer with two significant digits."""
    rounded = float(f"{number:.2g}")
    return f"{rounded:,.0f}"


def _abbreviate_count(count: int) -> str:
    """Return a round count as an axis label, such as `1.5k`."""
    power = (len(str(count)) - 1) // 3
    suffix = ("", "k", "M", "B", "T")[power]
    return f"{count / 1000**power:g}{suffix}"


def _truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[:max_length] + "…"


def _escape_markdown_cell(text: str) -> str:
    """Return `text` on one line, with a backslash before each character that is markup in a table cell."""
    return re.sub(r"[\\`*~$\[\]<|&]", r"\\\g<0>", " ".join(text.split()))


def _escape_markdown(name: str) -> str:
    """Return `name` truncated, with punctuation as character references. It may come from an input file."""
    truncated = _truncate_text(name, MAX_MARKDOWN_NAME_LENGTH)
    return re.sub(r"[^\w +-]", lambda match: f"&#{ord(match[0])};", truncated)
