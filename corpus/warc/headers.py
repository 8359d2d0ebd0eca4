"""Parses the header fields of a WARC record or an HTTP response, which have the same syntax."""

import re

MAX_HEADER_BYTES = 1 << 20  # for all header lines of one record or HTTP response


_BLANK_LINE = re.compile(rb"\n[^\S\n]*\n")  # with the line feed before it


def find_headers_end(data: bytes, start: int) -> int | None:
    """Return the offset after the blank line that ends the headers, whose first line is at `start`.

    The first line is the version or status line. Returns None if `data` or MAX_HEADER_BYTES ends first.
    """
    blank_line = _BLANK_LINE.search(data, start, start + MAX_HEADER_BYTES)
    return blank_line.end() if blank_line else None


def parse_headers(data: bytes) -> dict[str, str]:
    """Return the fields after the first line by lowercase name. A line without a colon is ignored.

    The values of a repeated field are joined with commas.
    """
    lines = data.decode().split("\n") if data.isascii() else list(map(decode_header, data.split(b"\n")))
    values: dict[str, str] = {}
    name = None  # of the field that an indented line continues
    for line in lines[1:]:
        raw_name, colon, value = line.partition(":")
        if raw_name and raw_name[0] in " \t":
            if name is not None:
                values[name] += line.rstrip()
        elif colon:
            name = raw_name.rstrip(" \t").lower()
            values[name] = f"{values[name]}, {value.strip()}" if name in values else value.strip()
        else:
            name = None
    return values


def decode_header(line: bytes) -> str:
    """Decode `line` as UTF-8, or as Latin-1 if it is not valid UTF-8."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("latin-1")
