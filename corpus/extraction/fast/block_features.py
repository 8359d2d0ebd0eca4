"""Features that depend on one block alone, and the structure that relates a page's blocks."""

import string
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpus.extraction.fast import segmented_page
from corpus.extraction.fast.segmented_page import (
    CONTAINER_NODE,
    FIRST_TOKEN,
    PARENT,
    TEXT_START,
    SegmentedPage,
)
from corpus.extraction.fast.vocabulary import update_hash
from corpus.jit import find_first_occurrences, jit_kernel, to_int64
from corpus.words import ASCII_LIMIT, decode_code_point, hash_words

BUCKET_COUNT = 1 << 18  # a power of two, for feature hashing of tokens and words
ANCESTOR_COUNT = 4

# Rows of BlockFeatures.values. The trained weights depend on the order.
WORD_COUNT = 0  # plus 0.25, so that it is never 0
LINK_FRACTION = 1  # of bytes
SENTENCE_COUNT = 2
COMMA_COUNT = 3
LINE_BREAK_COUNT = 4
DIGIT_FRACTION = 5
UPPERCASE_FRACTION = 6
MENU_SEPARATOR_FRACTION = 7
LAST_CHARACTER_CLASS = 8
BYTE_COUNT = 9
SENTENCES_PER_WORD = 10
LINK_COUNT = 11
TAG_COUNT = 12
IMAGE_COUNT = 13
IS_DATA_CELL = 14
ENDS_WITH_ELLIPSIS = 15
DESCRIPTION_PRECISION = 16  # the fraction of the block's words that are in the page's description
TITLE_PRECISION = 17  # the fraction of the block's words that are in the page's title
TITLE_RECALL = 18  # the same words, as a fraction of the title's length
BYTES_PER_WORD = 19
COPY_COUNT = 20  # blocks with the same words, this one included
FIRST_COPY_DISTANCE = 21  # in blocks
BLOCK_FEATURE_COUNT = 22

# Character classes.
_SENTENCE_END = 0
_COMMA = 1
_DIGIT = 2
_UPPERCASE = 3
_LINE_BREAK = 4
_MENU_SEPARATOR = 5
_OTHER = 6
_CLASS_COUNT = 7

_ASCII_CHARACTERS_BY_CLASS = {
    _SENTENCE_END: ".!?",
    _COMMA: ",;",
    _DIGIT: string.digits,
    _UPPERCASE: string.ascii_uppercase,
    _LINE_BREAK: "\n",
    _MENU_SEPARATOR: "|/>:",
}
_NON_ASCII_SENTENCE_ENDS = np.array([ord(character) for character in "。！？।؟۔։።။"])
_NON_ASCII_COMMAS = np.array([ord(character) for character in "，、；،"])
_ELLIPSES = (int.from_bytes("…".encode()), int.from_bytes(b"..."))
_CLOSING_BRACKETS = (ord("]"), ord(")"))

# Flags in the table of the title's and the description's words, which has one entry for 8 buckets.
_IN_TITLE = 1
_IN_DESCRIPTION = 2
_METADATA_BUCKET_SHIFT = 3

_PATH_TOKENS_PER_NODE = 2  # the tag and one class word; later ones vary between siblings ("odd", "even")


class BlockFeatures(NamedTuple):
    """The model-independent input of both classification passes."""

    word_buckets: np.ndarray  # block b's words are word_buckets[word_offsets[b] : word_offsets[b + 1]]
    word_offsets: np.ndarray
    block_ranges: np.ndarray  # by node: its first block, and one past its last
    ancestors: np.ndarray  # by block: the nearest ancestors that each contain more blocks than the previous
    path_groups: np.ndarray  # by block: the first block with the same path of tags and classes
    values: np.ndarray  # one row per feature, one column per block


def _build_byte_classes() -> np.ndarray:
    byte_classes = np.full(256, _OTHER, np.uint8)
    for character_class, characters in _ASCII_CHARACTERS_BY_CLASS.items():
        byte_classes[list(characters.encode())] = character_class
    return byte_classes


_BYTE_CLASSES = _build_byte_classes()


def compute_block_features(page: SegmentedPage) -> BlockFeatures:
    """Return the features of a page that has at least one block."""
    words = hash_words(_concatenate_texts(page))
    word_buckets = words.hashes.astype(np.int32) & (BUCKET_COUNT - 1)

    block_ranges = np.zeros((page.node_count, 2), np.int32)
    ancestors = np.empty((page.block_count, ANCESTOR_COUNT), np.int32)
    path_hashes = np.empty(page.block_count, np.uint64)
    _fill_block_ranges(page.blocks, page.nodes, block_ranges)
    _fill_ancestors(page.blocks, page.nodes, page.tokens, block_ranges, ancestors, path_hashes)

    values = np.zeros((BLOCK_FEATURE_COUNT, page.block_count), np.float32)
    text_hashes = np.empty(page.block_count, np.uint64)
    _fill_text_features(page.text, page.blocks, words.offsets, _BYTE_CLASSES, values)
    _fill_word_features(word_buckets, words.offsets, values, text_hashes)
    _fill_copy_features(find_first_occurrences(text_hashes), values)

    return BlockFeatures(
        word_buckets=word_buckets,
        word_offsets=words.offsets[: page.block_count + 1],
        block_ranges=block_ranges,
        ancestors=ancestors,
        path_groups=find_first_occurrences(path_hashes),
        values=values,
    )


def _concatenate_texts(page: SegmentedPage) -> pa.Array:
    """Return a string array of each block's text, then the title and the description."""
    title = page.title.encode()
    data = b"".join([page.text.data, title, page.description.encode()])
    offsets = np.empty(page.block_count + 3, np.int64)
    offsets[:-2] = page.blocks[:, TEXT_START]
    offsets[-2] = len(page.text) + len(title)
    offsets[-1] = len(data)
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


@jit_kernel
def _fill_copy_features(first_copies: np.ndarray, values: np.ndarray) -> None:
    """Fill the zeroed COPY_COUNT and FIRST_COPY_DISTANCE rows of `values`."""
    for block in range(len(first_copies)):
        values[COPY_COUNT, first_copies[block]] += 1
    for block in range(len(first_copies)):
        values[COPY_COUNT, block] = values[COPY_COUNT, first_copies[block]]
        values[FIRST_COPY_DISTANCE, block] = block - first_copies[block]


@jit_kernel
def _fill_block_ranges(blocks: np.ndarray, nodes: np.ndarray, block_ranges: np.ndarray) -> None:
    """Fill the zeroed `block_ranges`. The range of a node that contains no whole block ends at 0."""
    block_count = len(blocks) - 1
    for node in range(len(block_ranges)):
        block_ranges[node, 0] = block_count
    for block in range(block_count):
        node = blocks[block, CONTAINER_NODE]
        block_ranges[node, 0] = min(block_ranges[node, 0], block)
        block_ranges[node, 1] = block + 1
    for node in range(len(block_ranges) - 1, 0, -1):
        parent = nodes[node, PARENT]
        block_ranges[parent, 0] = min(block_ranges[parent, 0], block_ranges[node, 0])
        block_ranges[parent, 1] = max(block_ranges[parent, 1], block_ranges[node, 1])


@jit_kernel
def _fill_ancestors(
    blocks: np.ndarray,
    nodes: np.ndarray,
    tokens: np.ndarray,
    block_ranges: np.ndarray,
    ancestors: np.ndarray,
    path_hashes: np.ndarray,
) -> None:
    """Fill `ancestors`, and `path_hashes` with a hash of the tags and classes from the root to each block."""
    node_count = len(block_ranges)
    larger_ancestors = np.zeros(node_count, np.int64)  # by node: the nearest ancestor with more blocks
    node_paths = np.zeros(node_count, np.int64)
    for node in range(1, node_count):
        parent = nodes[node, PARENT]
        node_size = block_ranges[node, 1] - block_ranges[node, 0]
        parent_size = block_ranges[parent, 1] - block_ranges[parent, 0]
        larger_ancestors[node] = larger_ancestors[parent] if parent_size == node_size else parent
        first_token = nodes[node, FIRST_TOKEN]
        end_token = min(first_token + _PATH_TOKENS_PER_NODE, nodes[node + 1, FIRST_TOKEN])
        node_paths[node] = node_paths[parent]
        for index in range(first_token, end_token):
            node_paths[node] = update_hash(node_paths[node], to_int64(tokens[index]))
    for block in range(len(ancestors)):
        node = to_int64(blocks[block, CONTAINER_NODE])
        path_hashes[block] = node_paths[node]
        if block_ranges[node, 1] - block_ranges[node, 0] == 1:
            node = larger_ancestors[node]
        for level in range(ANCESTOR_COUNT):
            ancestors[block, level] = node
            node = larger_ancestors[node]


@jit_kernel
def _ends_with_ellipsis(text: np.ndarray, end: int) -> bool:
    """Return whether the four bytes before `end` end with "…" or "...", also in brackets as in "[…]"."""
    if to_int64(text[end - 1]) in _CLOSING_BRACKETS:
        end -= 1
    return to_int64(text[end - 3]) << 16 | to_int64(text[end - 2]) << 8 | to_int64(text[end - 1]) in _ELLIPSES


@jit_kernel
def _fill_text_features(
    text: np.ndarray,
    blocks: np.ndarray,
    word_offsets: np.ndarray,
    byte_classes: np.ndarray,
    values: np.ndarray,
) -> None:
    """Fill the rows of `values` that describe each block's length, characters and markup."""
    class_counts = np.zeros(_CLASS_COUNT, np.int64)
    for block in range(len(blocks) - 1):
        offset = to_int64(blocks[block, TEXT_START])
        end = blocks[block + 1, TEXT_START]
        byte_count = end - offset
        word_count = word_offsets[block + 1] - word_offsets[block]

        for index in range(_CLASS_COUNT):
            class_counts[index] = 0
        character_class = _OTHER
        while offset < end:
            character_class = to_int64(byte_classes[text[offset]])
            character_bytes = 1
            if text[offset] >= ASCII_LIMIT:
                code_point, character_bytes = decode_code_point(text, offset)
                for sentence_end in _NON_ASCII_SENTENCE_ENDS:
                    if code_point == sentence_end:
                        character_class = _SENTENCE_END
                for comma in _NON_ASCII_COMMAS:
                    if code_point == comma:
                        character_class = _COMMA
            class_counts[character_class] += 1
            offset += character_bytes

        values[WORD_COUNT, block] = word_count + 0.25
        values[LINK_FRACTION, block] = blocks[block, segmented_page.LINK_BYTES] / byte_count
        values[SENTENCE_COUNT, block] = class_counts[_SENTENCE_END]
        values[COMMA_COUNT, block] = class_counts[_COMMA]
        values[LINE_BREAK_COUNT, block] = class_counts[_LINE_BREAK]
        values[DIGIT_FRACTION, block] = class_counts[_DIGIT] / byte_count
        values[UPPERCASE_FRACTION, block] = class_counts[_UPPERCASE] / byte_count
        values[MENU_SEPARATOR_FRACTION, block] = class_counts[_MENU_SEPARATOR] / byte_count
        values[LAST_CHARACTER_CLASS, block] = character_class
        values[BYTE_COUNT, block] = byte_count
        values[SENTENCES_PER_WORD, block] = class_counts[_SENTENCE_END] / (word_count + 1)
        values[LINK_COUNT, block] = blocks[block, segmented_page.LINK_COUNT]
        values[TAG_COUNT, block] = blocks[block, segmented_page.TAG_COUNT]
        values[IMAGE_COUNT, block] = blocks[block, segmented_page.IMAGE_COUNT]
        values[IS_DATA_CELL, block] = blocks[block, segmented_page.ROW_NODE] > 0
        values[ENDS_WITH_ELLIPSIS, block] = byte_count > 3 and _ends_with_ellipsis(text, offset)
        values[BYTES_PER_WORD, block] = byte_count / (word_count + 1)


@jit_kernel
def _fill_word_features(
    word_buckets: np.ndarray, word_offsets: np.ndarray, values: np.ndarray, text_hashes: np.ndarray
) -> None:
    """Fill the title and description rows of `values`, and `text_hashes` with a hash of each block's words.

    The last two ranges of `word_offsets` are the title and the description.
    """
    block_count = len(text_hashes)
    title_start = word_offsets[block_count]
    title_end = word_offsets[block_count + 1]
    metadata_flags = np.zeros(BUCKET_COUNT >> _METADATA_BUCKET_SHIFT, np.uint8)
    for word in range(title_start, word_offsets[block_count + 2]):
        entry = word_buckets[word] >> _METADATA_BUCKET_SHIFT
        metadata_flags[entry] |= _IN_TITLE if word < title_end else _IN_DESCRIPTION

    for block in range(block_count):
        text_hash = title_words = description_words = to_int64(0)
        for word in range(word_offsets[block], word_offsets[block + 1]):
            text_hash = update_hash(text_hash, to_int64(word_buckets[word]))
            flags = metadata_flags[word_buckets[word] >> _METADATA_BUCKET_SHIFT]
            title_words += flags & _IN_TITLE != 0
            description_words += flags & _IN_DESCRIPTION != 0
        word_count = word_offsets[block + 1] - word_offsets[block]
        text_hashes[block] = text_hash
        values[DESCRIPTION_PRECISION, block] = description_words / (word_count + 1)
        values[TITLE_PRECISION, block] = title_words / (word_count + 1)
        values[TITLE_RECALL, block] = min(title_words / (title_end - title_start + 1), 1.0)
