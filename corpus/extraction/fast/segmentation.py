"""Segments a parsed page into text blocks in one pass.

The tree is serialized as XML and scanned by a kernel, which is many times faster than traversing its nodes
from Python.
"""

import numpy as np
import turbohtml

from corpus.extraction.fast import vocabulary, xml_lexer
from corpus.extraction.fast.segmented_page import (
    BLOCK_COLUMN_COUNT,
    CATEGORY_MASK,
    CELL_COUNT,
    CELL_NUMBER,
    CONTAINER_NODE,
    ELEMENT_TYPE,
    FIRST_BLOCK,
    FIRST_TOKEN,
    IMAGE_COUNT,
    LINK_BYTES,
    LINK_COUNT,
    NODE_COLUMN_COUNT,
    PARENT,
    ROW_NODE,
    TAG_COUNT,
    TEXT_START,
    SegmentedPage,
)
from corpus.extraction.fast.vocabulary import (
    BLOCK,
    INLINE,
    LINE_BREAK,
    LINK,
    PREFORMATTED,
    REPLACED,
    TABLE_CELL,
    TABLE_ROW,
    lookup_flags,
)
from corpus.extraction.fast.word_boundaries import has_label_name, is_word_boundary
from corpus.extraction.fast.xml_lexer import LESS_THAN, LINE_FEED, SLASH, SPACE
from corpus.jit import jit_kernel, to_int64

MAX_DATA_CELL_BYTES = 1000
MAX_BULLET_BYTES = 4  # the non-link text that a menu item may have

_TITLE_XPATH = turbohtml.XPath("string(/html/head/title)")
_DESCRIPTION_XPATH = turbohtml.XPath(
    'string(/html/head/meta[@name="description" or @property="og:description"]/@content)'
)
_XML_OPTIONS = turbohtml.Html(xml=True)

# The separator to write before the next text byte, in order of precedence.
_NO_SEPARATOR = 0
_SPACE_SEPARATOR = 1
_LINE_SEPARATOR = 2


def segment_page(document: turbohtml.Document) -> SegmentedPage:
    """Return the text blocks of a normalized `document`."""
    title = str(_TITLE_XPATH(document))
    description = str(_DESCRIPTION_XPATH(document))
    xml = np.frombuffer(_serialize_content(document), np.uint8)

    # The used parts are copied, so that the next page reuses this memory while it is in the CPU's cache.
    tag_count = int(np.count_nonzero(xml == LESS_THAN))
    text = np.empty(len(xml), np.uint8)
    blocks = np.empty((tag_count + 1, BLOCK_COLUMN_COUNT), np.int32)
    nodes = np.empty((tag_count + 2, NODE_COLUMN_COUNT), np.int32)
    tokens = np.empty(len(xml), np.uint32)
    block_count, node_count = _scan_xml(xml, vocabulary.FLAGS_TABLE, text, blocks, nodes, tokens)
    return SegmentedPage(
        text=text[: blocks[block_count, TEXT_START]].copy(),
        blocks=blocks[: block_count + 1].copy(),
        nodes=nodes[: node_count + 1].copy(),
        tokens=tokens[: nodes[node_count, FIRST_TOKEN]].copy(),
        title=title,
        description=description,
    )


def _serialize_content(document: turbohtml.Document) -> bytes:
    """Return the XML of `document` without its <head>. The parser creates one for every page."""
    head = document.find("head")
    if document.root is None or head is None:
        return b"<html/>"
    head.extract()
    xml = document.root.encode(options=_XML_OPTIONS)
    document.root.insert(0, head)  # trafilatura may read the page next
    return xml


@jit_kernel
def _mark_data_row(
    blocks: np.ndarray, first_block: int, end_block: int, text_end: int, row_node: int
) -> None:
    """Set ROW_NODE on a table row's blocks, unless the row is used for page layout.

    A layout row has a cell with several blocks, a nested data row, or over MAX_DATA_CELL_BYTES of text.
    """
    for block in range(first_block, end_block):
        block_end = blocks[block + 1, TEXT_START] if block + 1 < end_block else text_end
        is_too_long = block_end - blocks[block, TEXT_START] > MAX_DATA_CELL_BYTES
        shares_cell = block > first_block and blocks[block, CELL_NUMBER] <= blocks[block - 1, CELL_NUMBER]
        if shares_cell or is_too_long or blocks[block, ROW_NODE]:
            return
    for block in range(first_block, end_block):
        blocks[block, ROW_NODE] = row_node


@jit_kernel
def _scan_xml(
    xml: np.ndarray,
    flags_table: np.ndarray,
    text: np.ndarray,
    blocks: np.ndarray,
    nodes: np.ndarray,
    tokens: np.ndarray,
) -> tuple[int, int]:
    """Fill `text`, `blocks`, `nodes` and `tokens`, and return the block count and the node count.

    This is one state machine, so that its state stays in local variables. Each iteration consumes a run of
    text or one tag.
    """
    offset = text_size = block_count = token_count = to_int64(0)

    # The open elements. Node 0 is the document.
    node_count = 1
    node = row_node = link_depth = preformatted_depth = to_int64(0)
    last_node_with_text = 0
    for column in range(NODE_COLUMN_COUNT):
        nodes[0, column] = 0

    # The current block.
    is_block_open = False
    container_node = 0  # the deepest node that has been open since the block started
    link_bytes = non_link_bytes = to_int64(0)

    # The markup since the last text byte.
    separator = pending_tags = pending_images = pending_links = to_int64(0)
    follows_end_tag = is_adjacent_element = has_other_class = follows_label = False
    label_token = to_int64(0)  # the last class token of a label that has just closed, or 0
    class_token = to_int64(0)  # the last one of the most recent element that has a class name

    while offset < len(xml):
        # A run of text.
        if xml[offset] != LESS_THAN:
            run_start = text_size
            while xml[np.uint64(offset)] != LESS_THAN:
                byte = to_int64(xml[np.uint64(offset)])
                consumed = 1
                if byte == xml_lexer.AMPERSAND or byte >= xml_lexer.LATIN1_LEAD_BYTE:
                    byte, consumed = xml_lexer.read_text_byte(xml, offset)
                offset += consumed
                if byte <= SPACE:
                    if not preformatted_depth:
                        if byte != xml_lexer.INVISIBLE and separator == _NO_SEPARATOR:
                            separator = _SPACE_SEPARATOR
                        if separator:
                            offset = xml_lexer.skip_whitespace(xml, offset)
                        continue
                    if byte in (xml_lexer.INVISIBLE, xml_lexer.CARRIAGE_RETURN):
                        continue
                if not is_block_open:
                    is_block_open = True
                    container_node = node
                    link_bytes = non_link_bytes = 0
                    for column in range(BLOCK_COLUMN_COUNT):
                        blocks[block_count, column] = 0
                    blocks[block_count, TEXT_START] = text_size
                    blocks[block_count, CELL_NUMBER] = nodes[row_node, CELL_COUNT]
                    block_count += 1
                elif separator == _LINE_SEPARATOR:
                    if text[text_size - 1] != LINE_FEED:
                        text[text_size] = LINE_FEED
                        text_size += 1
                elif separator or (
                    is_adjacent_element
                    and is_word_boundary(
                        to_int64(text[text_size - 1]), byte, xml, offset, has_other_class, follows_label
                    )
                ):
                    text[text_size] = SPACE
                    text_size += 1
                text[np.uint64(text_size)] = byte
                copied_bytes = xml_lexer.copy_plain_text(xml, offset, text, text_size + 1)
                text_size += 1 + copied_bytes
                offset += copied_bytes
                separator = _NO_SEPARATOR
                is_adjacent_element = False
            if text_size > run_start:
                if link_depth:
                    link_bytes += text_size - run_start
                else:
                    non_link_bytes += text_size - run_start
                block = block_count - 1
                blocks[block, CONTAINER_NODE] = container_node
                blocks[block, LINK_BYTES] = link_bytes
                blocks[block, LINK_COUNT] += pending_links
                blocks[block, TAG_COUNT] += pending_tags
                blocks[block, IMAGE_COUNT] += pending_images
                pending_tags = pending_images = pending_links = 0
                last_node_with_text = max(last_node_with_text, node)
                follows_end_tag = False
                label_token = 0
            continue

        # An end tag, a comment or a processing instruction; otherwise a start tag.
        closes_element = xml[offset + 1] == SLASH
        if xml[offset + 1] in (SLASH, xml_lexer.EXCLAMATION_MARK, xml_lexer.QUESTION_MARK):
            offset = xml_lexer.find_markup_end(xml, offset)
        else:
            first_token = token_count
            name_hash, offset = xml_lexer.read_tag_name(xml, offset + 1)
            tokens[first_token] = name_hash
            offset, token_count, has_href = xml_lexer.read_attributes(
                xml, offset, flags_table, tokens, first_token + 1
            )
            element_type = lookup_flags(flags_table, name_hash) & vocabulary.TYPE_MASK
            if (element_type == LINK and not has_href) or (element_type == REPLACED and preformatted_depth):
                element_type = INLINE

            nodes[node_count, PARENT] = node
            node = node_count
            node_count += 1
            nodes[node, FIRST_TOKEN] = first_token
            nodes[node, ELEMENT_TYPE] = element_type
            nodes[node, FIRST_BLOCK] = block_count
            pending_tags += 1
            is_adjacent_element = follows_end_tag and not preformatted_depth
            has_class = token_count > first_token + 1
            has_other_class = has_class and tokens[token_count - 1] != class_token
            if has_class:
                class_token = to_int64(tokens[token_count - 1])
            follows_label = label_token != 0 and tokens[token_count - 1] != label_token

            if element_type == LINK:
                link_depth += 1
                pending_links += 1
            elif element_type == REPLACED:
                separator = max(separator, _SPACE_SEPARATOR)
                pending_images += 1
            elif element_type == LINE_BREAK and preformatted_depth and is_block_open:
                text[text_size] = LINE_FEED
                text_size += 1
            elif element_type == LINE_BREAK:
                ends_paragraph = separator == _LINE_SEPARATOR  # the second consecutive <br>
                ends_menu_item = link_bytes > 0 and non_link_bytes <= MAX_BULLET_BYTES
                is_block_open = is_block_open and not (ends_paragraph or ends_menu_item)
                separator = _LINE_SEPARATOR
            elif element_type != INLINE:
                is_block_open = is_block_open and preformatted_depth > 0
                separator = _LINE_SEPARATOR
                preformatted_depth += element_type == PREFORMATTED
            if element_type == TABLE_ROW:
                row_node = node
                nodes[row_node, CELL_COUNT] = 0
            nodes[row_node, CELL_COUNT] += element_type == TABLE_CELL

            if xml[offset] == SLASH:  # a self-closing tag
                closes_element = True
                offset += 1
        offset += 1

        if closes_element:
            element_type = nodes[node, ELEMENT_TYPE]
            parent = nodes[node, PARENT]
            link_depth -= element_type == LINK
            preformatted_depth -= element_type == PREFORMATTED
            if element_type in (BLOCK, PREFORMATTED, TABLE_ROW, TABLE_CELL):
                is_block_open = is_block_open and preformatted_depth > 0
                separator = _LINE_SEPARATOR
            if element_type == TABLE_ROW:
                if not preformatted_depth:
                    _mark_data_row(blocks, to_int64(nodes[node, FIRST_BLOCK]), block_count, text_size, node)
                row_node = parent
                while row_node and nodes[row_node, ELEMENT_TYPE] != TABLE_ROW:
                    row_node = nodes[row_node, PARENT]
            if last_node_with_text < node:  # the element has no text, so its row and tokens are reused
                node_count = node
                token_count = nodes[node, FIRST_TOKEN]
            elif (
                separator == _NO_SEPARATOR
                and node == node_count - 1  # an inline leaf element
                and has_label_name(tokens, to_int64(nodes[node, FIRST_TOKEN]) + 1, token_count)
            ):
                label_token = to_int64(tokens[token_count - 1])
            node = parent
            container_node = min(container_node, parent)
            follows_end_tag = True

    blocks[block_count, TEXT_START] = text_size
    nodes[node_count, FIRST_TOKEN] = token_count
    for node in range(1, node_count):
        flags = 0
        for index in range(nodes[node, FIRST_TOKEN], nodes[node + 1, FIRST_TOKEN]):
            flags |= lookup_flags(flags_table, to_int64(tokens[np.uint64(index)]))
        nodes[node, CATEGORY_MASK] = flags >> vocabulary.TYPE_BITS
    return block_count, node_count
