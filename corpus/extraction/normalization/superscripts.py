"""Writes <sup> and <sub> as `^` and `_`, except for footnote marks, ordinals and typographic uses."""

import re

from turbohtml import Element, Text

from corpus.extraction.normalization import dom
from corpus.extraction.normalization.candidates import KeywordSelector

CLASS_SELECTOR = KeywordSelector("span:is(.sup, .superscript, .sub, .subscript)")

MAX_SCRIPT_LENGTH = 40  # longer text is small print

_CONTEXT_LENGTH = 20
_FOOTNOTE_NAME_WORDS = {"reference", "footnote", "fn", "fnref", "cite", "citation", "note", "ref", "xref"}
_FOOTNOTE_NUMBERS = re.compile(r"\d{1,3}(?:\s?[-–,]\s?\d{1,3})*")
_CLAUSE_END = re.compile(r"[.,;:!?”\"’»。，]$")
_WORD_END = re.compile(r"[^\W\d_]{5}$")  # variables and unit symbols are shorter
_OPERATOR_START = re.compile(r"\s?[=+×·*÷]")
_OPERATOR_BEFORE_WORD = re.compile(r"[=+×·*÷/]\s?[^\W\d_]+$")
_SCRIPT_FRAGMENT = re.compile(r"[\w+\-−–]+")
_UNIT_END = re.compile(r"(?:met(?:er|re)|mile|inch|inche|second|yard)s?$")
_PRICE_END = re.compile(r"[$€£]\s?[\d,]+\.?$")
_POWER_OF_TEN = re.compile(r"[$€£]\s?10\^(?:1\d|2[0-4])")  # these are rare as cents
_VARIABLE_END = re.compile(r"(?<![\w'’])(?![IVX])[A-Za-z]$")  # Roman numerals take ordinal suffixes
_LINKED_POWER_BASE = re.compile(r"(?:^|[\s(×])(?:10|2|[a-z])$")
_SCIENTIFIC_NOTATION_END = re.compile(r"\d\s?[×x]\s?10$")
_BRACKETED_EXPRESSION = re.compile(r"\[\w{1,2}(?:\s?[+−*/]\s?\w{1,2})+\]")
_SHORT_SUBSCRIPT = re.compile(r"\d{1,2}|[a-z](?:[-−+]\d)?")
_ORDINAL_SUFFIX = re.compile(r"st|nd|rd|th|ers?|[èe]?res?|[èe]mes?|ième|nde|ste|de|[ºª°]", re.IGNORECASE)
_ROMANCE_ORDINAL_SUFFIXES = {"e", "es", "o", "a", "os", "as"}  # elsewhere these are variables
_ROMANCE_SELECTOR = "[lang|=fr], [lang|=es], [lang|=pt], [lang|=it], [lang|=ca], [lang|=nl]"
_ABBREVIATION = re.compile(r"M(?:me|lle|gr)s?|[DM]r|Mc|St|[Nn]os?|[IVX]{2,}e")
_UNBRACED_SCRIPT = re.compile(r"[-−–+]?\d+|\w|\d?[-−+]")
_FRACTION_SLASHES = ("/", "⁄")


def convert_script_element(element: Element) -> None:
    """Replace a <sup> or <sub> by its content, with the notation that keeps its meaning in plain text."""
    _merge_following_scripts(element)
    text = dom.get_collapsed_text(element)
    if not text:
        return
    prefix, suffix = _choose_delimiters(element, text)
    sibling = element.next_sibling
    if prefix == "[" and isinstance(sibling, Element) and sibling.tag == "sup":
        sibling.attrs["class"] = "footnote"  # a footnote mark is never the base of an exponent
    if prefix and not element.select_one("sup, sub, a"):
        leading_space = " " if element.text[0].isspace() and prefix == "[" else ""
        trailing_space = " " if element.text[-1].isspace() else ""
        element.replace_with(Text(f"{leading_space}{prefix}{text}{suffix}{trailing_space}"))
        return
    element.insert_before(Text(prefix))
    element.insert_after(Text(suffix))
    element.unwrap()


def convert_script_class(span: Element) -> None:
    """Convert a <span> whose class names a script. The class "sub" also names subtitles and submenus."""
    if span.matches(".sup, .superscript"):
        convert_script_span(span, "sup")
    elif span.matches(".subscript") or _SHORT_SUBSCRIPT.fullmatch(span.text):
        convert_script_span(span, "sub")


def convert_script_span(span: Element, tag: str) -> None:
    """Convert `span` as a `tag` element if it follows a base. Elsewhere the style only aligns a label."""
    has_base = _get_preceding_text(span)[-1:].strip()
    is_converted = "^" in span.text or "_" in span.text or span.text.startswith("[")
    if has_base and not is_converted and len(span.text) <= MAX_SCRIPT_LENGTH:
        span.tag = tag
        convert_script_element(span)


def _merge_following_scripts(element: Element) -> None:
    """Move into `element` the rest of a script that an editor split over adjacent elements."""
    while isinstance(sibling := element.next_sibling, Element) and sibling.tag == element.tag:
        is_plain = not (element.attrs or sibling.attrs or element.select_one("a") or sibling.select_one("a"))
        if not (is_plain and _SCRIPT_FRAGMENT.fullmatch(sibling.text)):
            return  # a separate footnote mark
        element.append(Text(sibling.text))
        sibling.text = ""
        sibling.extract()


def _choose_delimiters(element: Element, text: str) -> tuple[str, str]:
    """Return the strings to write before and after `text`, the content of `element`."""
    preceding_text = _get_preceding_text(element)
    following_text = dom.find_first_text(element.next_siblings)[:_CONTEXT_LENGTH]
    is_superscript = element.tag == "sup"
    is_symbol = not any(character.isalnum() or character in "+-−∞" for character in text)
    is_reference = text[0] == "[" and not _BRACKETED_EXPRESSION.fullmatch(text)
    if is_symbol or len(text) > MAX_SCRIPT_LENGTH or text in ("TM", "SM", "(R)") or is_reference:
        return (" " if text[0].isalnum() else ""), ""
    is_operand = _OPERATOR_START.match(following_text) or _OPERATOR_BEFORE_WORD.search(preceding_text)
    if is_superscript and _is_footnote_mark(element, text, preceding_text, bool(is_operand)):
        return "[", "]"
    if is_superscript and _is_ordinal_suffix(element, text, preceding_text):
        return "", ""
    if is_superscript and _is_cents(text, preceding_text):
        return ("" if preceding_text.endswith(".") else "."), ""
    if text.isdigit() and _is_fraction_part(element, preceding_text, following_text):
        return (" " if preceding_text[-1:].isdigit() else ""), ""
    has_base = bool(preceding_text[-1:].strip())
    if not has_base and len(text.split()) > 1:
        return "", ""  # small print
    operator = "^" if is_superscript else "_"
    is_ambiguous = following_text[:1].isdigit() or element.select_one("sup, sub")
    if _UNBRACED_SCRIPT.fullmatch(text) and not is_ambiguous:
        return operator, ""
    return operator + "{", "}"


def _get_preceding_text(element: Element) -> str:
    """Return the last characters before `element`, also if an inline element wraps it."""
    text = dom.find_first_text(element.previous_siblings)
    parent = element.parent
    if not text and isinstance(parent, Element) and parent.matches("a, span, b, i, em, strong, font, small"):
        text = dom.find_first_text(parent.previous_siblings)
    return text[-_CONTEXT_LENGTH:]


def _is_footnote_mark(element: Element, text: str, preceding_text: str, is_operand: bool) -> bool:
    if dom.get_name_words(element) & _FOOTNOTE_NAME_WORDS:
        return True
    if link := element.select_one("a[href]"):
        return not _is_linked_exponent(link.attr("href") or "", preceding_text)
    link = element.closest("a[href]")
    if link and dom.get_collapsed_text(link) == text:
        return True
    if not _FOOTNOTE_NUMBERS.fullmatch(text) or _PRICE_END.search(preceding_text):
        return False
    follows_word = _WORD_END.search(preceding_text) and not (is_operand or _UNIT_END.search(preceding_text))
    return bool(follows_word or _CLAUSE_END.search(preceding_text))


def _is_linked_exponent(url: str, preceding_text: str) -> bool:
    """Return whether a raised link to `url` is an exponent that links to its definition."""
    if "#" in url or not _LINKED_POWER_BASE.search(preceding_text):
        return False
    return "/wiki/" in url or _SCIENTIFIC_NOTATION_END.search(preceding_text) is not None


def _is_cents(text: str, preceding_text: str) -> bool:
    price = _PRICE_END.search(preceding_text) if len(text) == 2 and text.isdigit() else None
    return price is not None and not _POWER_OF_TEN.fullmatch(f"{price[0]}^{text}")


def _is_ordinal_suffix(element: Element, text: str, preceding_text: str) -> bool:
    """Return whether `text` ends an ordinal such as "2nd", or an abbreviation such as "Mme"."""
    if _ORDINAL_SUFFIX.fullmatch(text):
        # After a variable, "nth" is an ordinal, but other pairs of letters are products, as in e^{st}.
        return len(text) != 2 or text == "th" or not _VARIABLE_END.search(preceding_text)
    if preceding_text[-1:].isdigit() and text in _ROMANCE_ORDINAL_SUFFIXES:
        return text == "e" or element.closest(_ROMANCE_SELECTOR) is not None
    last_word = re.split(r"\W", preceding_text)[-1]
    return _ABBREVIATION.fullmatch(last_word + text) is not None


def _is_fraction_part(element: Element, preceding_text: str, following_text: str) -> bool:
    """Return whether `element` is the numerator or denominator in <sup>1</sup>/<sub>2</sub>."""
    if element.tag == "sub":
        return preceding_text.endswith(_FRACTION_SLASHES)
    if preceding_text[-1:].isalpha():
        return False  # an exponent
    denominator = dom.find_first_element(element.next_siblings)
    return following_text in _FRACTION_SLASHES and denominator is not None and denominator.tag == "sub"
