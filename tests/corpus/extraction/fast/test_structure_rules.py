"""Selection with given probabilities: a block that contains "~" is improbable, and the others are certain."""

import numpy as np
import pytest

from corpus.extraction.fast.block_features import compute_block_features
from corpus.extraction.fast.context_features import compute_first_pass_features
from corpus.extraction.fast.model import load_model
from corpus.extraction.fast.segmentation import segment_page
from corpus.extraction.fast.selection import select_blocks
from corpus.extraction.html_parser import parse_html

SENTENCE = "On day {} the river rose above the old bridge, and the whole town moved its market up the hill."
ARTICLE = "".join(f"<p>{SENTENCE.format(day)}</p>" for day in range(3))
HEADLINES = "".join(f"<li><a href=/{index}>Council approves bridge plan {index}</a>" for index in range(4))


def select_texts(html):
    page = segment_page(parse_html(html.encode(), "utf-8"))
    texts = page.get_block_texts().to_pylist()
    block_features = compute_block_features(page)
    features = compute_first_pass_features(page, block_features, load_model().linear_weights)
    probabilities = np.array([0.01 if "~" in text else 0.99 for text in texts], np.float32)
    selection = select_blocks(page, block_features, features, probabilities)
    return [texts[index] for index in selection.block_indices]


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<h2>A~</h2><h3>B~</h3><p>End.", ["A~", "B~"]),
        ("<h2>A~</h2><div>B~</div><p>End.", []),
        ("<div class=related><h2>A~</h2><p>End.</div>", []),
        ("<p>You will need these two files:<ul><li><a href=a>a~</a><li><a href=b>b~</a></ul>", ["a~", "b~"]),
        ("<p>You will need these two files.<ul><li><a href=a>a~</a><li><a href=b>b~</a></ul>", []),
        ("<p>A sentence~ between two kept ones.<p>End.", ["A sentence~ between two kept ones."]),
        (r"<div>Minimizes~ $\|x\|$ here</div>", [r"Minimizes~ $\|x\|$ here"]),
        ("<pre>a\nb</pre><div>c~</div><pre>d~\ne</pre>", ["d~\ne"]),
        ("<table><tr><th>A~<th>B~<tr><td>one two three<td>four five six</table>", ["A~", "B~"]),
    ],
)
def test_improbable_blocks_are_kept_if_the_kept_text_needs_them(html, expected):
    assert [text for text in select_texts(ARTICLE + html) if "~" in text] == expected


@pytest.mark.parametrize(
    ("html", "expected_count"),
    [
        (f"<div>{ARTICLE}</div><ul>{HEADLINES}</ul>", 0),
        (f"<div>{ARTICLE}<ul>{HEADLINES}</ul></div>", 4),
        (f"<p>All the news.</p><ul>{HEADLINES}</ul>", 4),
    ],
)
def test_headlines_are_dropped_only_beside_an_article(html, expected_count):
    assert sum("Council" in text for text in select_texts(html)) == expected_count


def test_labels_with_nothing_after_them_are_dropped():
    assert select_texts(f"{ARTICLE}<h2>Links</h2><p>See also:<div>a~</div>")[-1] == SENTENCE.format(2)
