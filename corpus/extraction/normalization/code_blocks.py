"""Rewrites code as a <pre> of plain text, with its lines and indentation and without line numbers."""

import re

from turbohtml import Element, Text

from corpus.extraction.normalization import dom
from corpus.extraction.normalization.candidates import KeywordSelector

CONTAINER_SELECTORS = [
    "code",
    "tt",
    KeywordSelector("div:is([class*=code], .cm-content, .fragment)"),
    *(
        KeywordSelector(f"{tag}[style]:is([style*=monospace], [style*=Courier], [style*=Consolas])")
        for tag in ["div", "p"]
    ),
]

_LINE_SELECTOR = "div, p, li, tr, .line, .token-line, .code-line, .cm-line, [data-line]"
_GUTTER_SELECTOR = (
    ".ln, .lnt, .gutter, [class*=lineno], [class*=linenum i], [class*=line-num], [class*=line_num], "
    "[class*=-gutter], .blob-num, .hljs-ln-numbers, .crayon-nums, [class*=highlighter-nums]"
)
# Prompts and indentation are also unselectable, so these are gutters only if they contain a number.
_UNSELECTABLE_SELECTOR = (
    "[style*='user-select:none'], [style*='user-select: none'], .select-none, [data-nosnippet]"
)
_CONTROL_SELECTOR = "button, .ttc"  # "ttc" is a Doxygen tooltip
_LAYOUT_SELECTOR = "h1, h2, h3, h4, h5, h6, pre, form, img"  # a container of these is not only code
_CODE_NAME_WORDS = {"code", "codebox", "codeblock", "codecontent", "sourcecode", "geshi", "cm"}
_LINE_NUMBERS = re.compile(r"[\d\s.:|]*")
_MIN_UNNAMED_GUTTER_LINES = 3
_INDENTED_LINE = re.compile(r"\n(?:  |\t)\s*\S")

# Markers in the intermediate text. HTML text does not use these control characters.
_LINE_START = "\x02"
_LINE_END = "\x03"
_BREAK = "\x04"
_SOURCE_NEWLINE = re.compile(r"(?<![ \t])[ \t]*\n[ \t\n]*")
_NEWLINE_AT_MARKER = re.compile(r"\n(?=[\x02-\x04])|(?<=[\x02-\x04])\n")
_END_BEFORE_NEWLINE = re.compile(r"(?<!\x03)\x03+\n")
_BOUNDARY_AT_LINE_START = re.compile(r"^[\x02\x03]+", re.MULTILINE)
_BOUNDARY = re.compile(r"[\x02\x03]+")


def convert_code_table(table: Element) -> None:
    """Replace a table that has line numbers in its first column and code in its second."""
    first_cell = table.select_one("td")
    code_cell = dom.find_first_element(first_cell.next_siblings) if first_cell else None
    if first_cell is None or code_cell is None:
        return
    is_marked_gutter = first_cell.matches(_GUTTER_SELECTOR) or first_cell.select_one(_GUTTER_SELECTOR)
    if is_marked_gutter:
        has_code = code_cell.matches("[class*=code]") or code_cell.select_one("pre, code")
    else:
        has_code = first_cell.select_one("pre") and code_cell.select_one("pre")
    if not has_code or not _LINE_NUMBERS.fullmatch(first_cell.text):
        return
    rows = [dom.get_child_elements(row) for row in table.select("tr")]
    code_cells = [cells[-1] for cells in rows if cells]
    lines = [_read_code(cell, keeps_newlines=cell.select_one("pre") is not None) for cell in code_cells]
    table.replace_with(_build_preformatted("\n".join(lines)))


def flatten_preformatted(pre: Element) -> None:
    """Replace the line elements of a <pre> by newlines, and remove a gutter inside or beside it."""
    for sibling in dom.find_adjacent_elements(pre):
        if _is_gutter(sibling):
            sibling.extract()
    has_line_markup = pre.select_one(
        f"br, button, {_LINE_SELECTOR}, {_GUTTER_SELECTOR}, {_UNSELECTABLE_SELECTOR}"
    )
    if has_line_markup and not pre.select_one(_LAYOUT_SELECTOR):
        pre.text = _read_code(pre, keeps_newlines=True)


def convert_code_container(element: Element) -> None:
    """Convert multi-line code that is formatted by <br>, line elements or a style sheet, to a <pre>."""
    if len(element) == 0 or element.closest("pre"):
        return
    is_code_tag = element.tag in ("code", "tt")
    has_line_markup = element.select_one(f"br, {_LINE_SELECTOR}") is not None
    if not has_line_markup and "\n" not in element.text:
        return
    is_styled = element.attr("style") is not None
    if element.matches(".fragment:not([class*=code])"):  # Doxygen, but slide shows use the same class
        if not element.select_one("div.line"):
            return
    elif not (is_code_tag or is_styled or dom.get_name_words(element) & _CODE_NAME_WORDS):
        return
    if element.select_one(f"table, {_LAYOUT_SELECTOR}"):
        return
    if not has_line_markup and not element.matches("div > code:only-child, [style*=white-space]"):
        return  # the newlines only wrap the page's source
    if not is_code_tag and element.select_one("code br"):
        return  # the <code> element is converted, without the caption that its container may have
    code = _read_code(element, keeps_newlines=not has_line_markup)
    if _INDENTED_LINE.search(code) or (is_code_tag and has_line_markup and "\n" in code):
        element.clear()
        element.append(_build_preformatted(code))
        if is_code_tag:
            element.unwrap()


def _build_preformatted(code: str) -> Element:
    return Element("pre", children=[Text(code)])


def _is_gutter(element: Element) -> bool:
    return element.matches(_GUTTER_SELECTOR) and _LINE_NUMBERS.fullmatch(element.text) is not None


def _read_code(root: Element, keeps_newlines: bool) -> str:
    """Return the code under `root`. Unless `keeps_newlines`, only markup breaks lines, as outside <pre>."""
    skipped_elements = {*filter(_is_gutter, root.select(_GUTTER_SELECTOR)), *root.select(_CONTROL_SELECTOR)}
    skipped_elements.update(
        element for element in root.select(_UNSELECTABLE_SELECTOR) if element.text.strip().isdigit()
    )
    line_elements = set(root.select(_LINE_SELECTOR))
    fragments = []

    def append_children(element: Element) -> None:
        for child in element.children:
            if isinstance(child, Text):
                fragments.append(child.data)
            elif isinstance(child, Element) and child not in skipped_elements:
                is_line = child in line_elements
                fragments.append(_BREAK if child.tag == "br" else _LINE_START * is_line)
                append_children(child)
                fragments.append(_LINE_END * is_line)

    append_children(root)
    text = "".join(fragments)
    if not keeps_newlines:
        text = _NEWLINE_AT_MARKER.sub("", _SOURCE_NEWLINE.sub("\n", text)).replace("\n", " ")
    text = _END_BEFORE_NEWLINE.sub("\n", text.replace(_BREAK, "\n"))
    text = _BOUNDARY.sub("\n", _BOUNDARY_AT_LINE_START.sub("", text))
    lines = [line.rstrip() for line in text.replace("\xa0", " ").strip("\n").split("\n")]
    return "\n".join(_remove_number_lines(lines) if line_elements else lines).strip("\n")


def _remove_number_lines(lines: list[str]) -> list[str]:
    """Return `lines` without a gutter that has no known class name, and gave each number its own line."""
    code_lines: list[str] = []  # by line number
    for line in lines:
        if line == str(len(code_lines) + 1):
            code_lines.append("")
        elif code_lines and not code_lines[-1]:
            code_lines[-1] = line
        else:
            return lines
    is_gutter = (
        len(code_lines) >= _MIN_UNNAMED_GUTTER_LINES and sum(map(bool, code_lines)) > len(code_lines) / 2
    )
    return code_lines if is_gutter else lines
