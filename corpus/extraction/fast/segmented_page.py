"""The array representation of a page: its text blocks and the elements that contain them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

# Columns of SegmentedPage.nodes.
PARENT = 0
FIRST_TOKEN = 1  # a node's tokens end where the next node's start
ELEMENT_TYPE = 2
CATEGORY_MASK = 3  # one bit for each of vocabulary.CATEGORIES
FIRST_BLOCK = 4
CELL_COUNT = 5  # of a table row
NODE_COLUMN_COUNT = 6

# Columns of SegmentedPage.blocks.
TEXT_START = 0  # a block's text ends where the next block's starts
CONTAINER_NODE = 1  # the deepest node that contains the whole block
LINK_BYTES = 2
LINK_COUNT = 3
TAG_COUNT = 4
IMAGE_COUNT = 5
ROW_NODE = 6  # the <tr> node if the block is a cell of a data row, otherwise 0
CELL_NUMBER = 7  # from 1
BLOCK_COLUMN_COUNT = 8

FIRST_CONTENT_NODE = 3  # nodes 0 to 2 are the document, <html> and <body>


class SegmentedPage(NamedTuple):
    """`blocks` and `nodes` each end with a sentinel row, which holds only the end offset of the last item."""

    text: np.ndarray  # the UTF-8 bytes of all blocks, concatenated
    blocks: np.ndarray
    nodes: np.ndarray  # the elements that contain text, in pre-order
    tokens: np.ndarray  # hashes of tag names and of the words in class names and ids
    title: str
    description: str

    @property
    def block_count(self) -> int:
        return len(self.blocks) - 1

    @property
    def node_count(self) -> int:
        return len(self.nodes) - 1

    def get_block_texts(self) -> pa.Array:
        """Return each block's text as a string array that shares memory with `text`."""
        offsets = pa.py_buffer(np.ascontiguousarray(self.blocks[:, TEXT_START], np.int32))
        return pa.StringArray.from_buffers(self.block_count, offsets, pa.py_buffer(self.text))
