"""The normalization pass that precedes every extractor: a table of selectors and rewrite functions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from turbohtml import Document, Element

from corpus.extraction.normalization import (
    code_blocks,
    decorations,
    formulas,
    lists,
    superscripts,
    tables,
    visibility,
)
from corpus.extraction.normalization.candidates import CandidateIndex


class Rule(NamedTuple):
    # turbohtml answers a selector from its tag index if all its alternatives have the same tag name, and
    # otherwise traverses the tree. So each tag has its own selector.
    selectors: Sequence[str]
    rewrite: Callable[[Element], object]
    # The index omits non-standard tags, so the rule runs only if the page has one of formulas.CUSTOM_TAGS.
    needs_custom_tag: bool = False


# In order of application. Formulas are first, because their source is in scripts and hidden elements.
RULES = [
    Rule(['script[type^="math/" i]'], formulas.convert_mathjax_script),
    Rule([formulas.TEX_ATTRIBUTE_SELECTOR], formulas.convert_tex_attribute),
    Rule([formulas.MATHJAX_OUTPUT_SELECTOR], formulas.convert_tex_attribute, needs_custom_tag=True),
    Rule(formulas.PREFIXED_MATH_SELECTORS, formulas.convert_prefixed_math_element, needs_custom_tag=True),
    Rule(["math"], formulas.convert_math_element),
    Rule([formulas.RENDERED_FORMULA_SELECTOR], formulas.convert_rendered_formula, needs_custom_tag=True),
    Rule([formulas.IMAGE_SELECTOR], formulas.convert_formula_image),
    Rule(formulas.TEX_CONTAINER_SELECTORS, formulas.convert_tex_container),
    Rule(visibility.NON_TEXT_SELECTORS, Element.extract),
    Rule([visibility.PERMALINK_SELECTOR], visibility.remove_permalink),
    Rule(["noscript"], visibility.remove_script_notice),
    Rule([visibility.SCREEN_READER_SELECTOR], visibility.convert_screen_reader_text),
    Rule(visibility.METADATA_SELECTORS, visibility.move_to_head),
    Rule([visibility.HIDDEN_SELECTOR], visibility.remove_hidden_element),
    Rule(visibility.MOBILE_SELECTORS, visibility.remove_mobile_copy),
    Rule(["sup", "sub"], superscripts.convert_script_element),
    Rule([superscripts.CLASS_SELECTOR], superscripts.convert_script_class),
    Rule([decorations.STYLED_SPAN_SELECTOR], decorations.convert_styled_span),
    Rule(decorations.STRIKETHROUGH_SELECTORS, decorations.mark_strikethrough),
    Rule(["table"], code_blocks.convert_code_table),
    Rule(["pre"], code_blocks.flatten_preformatted),
    Rule(code_blocks.CONTAINER_SELECTORS, code_blocks.convert_code_container),
    Rule(["ol"], lists.insert_item_numbers),
    Rule(["table"], tables.normalize_table),
    Rule(['span[style*="block"]'], visibility.separate_styled_block),
    Rule(["button"], visibility.unwrap_inline_button),
]


def normalize_document(document: Document) -> None:
    """Apply RULES to `document` in place."""
    # A mutation invalidates the tag index, so every selector runs before the first rewrite.
    loads_tex_renderer = document.select_one(formulas.RENDERER_SELECTOR) is not None
    index = CandidateIndex(document)
    has_custom_tag = index.may_contain_tag(formulas.CUSTOM_TAGS)
    rules = [rule for rule in RULES if has_custom_tag or not rule.needs_custom_tag]
    matches = [
        (rule.rewrite, index.select_elements(selector)) for rule in rules for selector in rule.selectors
    ]
    for rewrite, elements in matches:
        for element in elements:
            if element.parent is not None:
                rewrite(element)
    if loads_tex_renderer:
        formulas.convert_tex_delimiters(document)
