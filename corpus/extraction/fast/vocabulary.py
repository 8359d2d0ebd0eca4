"""The known tag, attribute and class names, as a hash table that kernels can read.

An entry's low TYPE_BITS bits are the type of a tag or attribute. Each higher bit is one of CATEGORIES.
"""

import numpy as np

from corpus.jit import inline_kernel

TYPE_BITS = 4
TYPE_MASK = (1 << TYPE_BITS) - 1

# Element types. Unlisted tags are inline, as in a browser.
INLINE = 0
BLOCK = 1
LINE_BREAK = 2
LINK = 3
PREFORMATTED = 4
TABLE_ROW = 5
TABLE_CELL = 6
REPLACED = 7  # CSS's term for an element that is rendered as a box without text

# Attribute types.
NAME_ATTRIBUTE = 8
STYLE_ATTRIBUTE = 9
HIDING_ATTRIBUTE = 10

_TAGS_BY_TYPE = {
    BLOCK: "address article aside blockquote body button caption center dd details dialog dir div dl dt "
    "fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr html legend li main marquee "
    "menu nav noscript ol p search section summary table tbody tfoot thead ul",
    LINE_BREAK: "br",
    LINK: "a",
    PREFORMATTED: "pre listing plaintext xmp",
    TABLE_ROW: "tr",
    TABLE_CELL: "td th",
    REPLACED: "img input",
}
_ATTRIBUTES_BY_TYPE = {
    NAME_ATTRIBUTE: "class id role itemprop",
    STYLE_ATTRIBUTE: "style",
    HIDING_ATTRIBUTE: "hidden aria-hidden",
}

# Groups of synonymous tags (prefixed with "<") and class-name words. The trained weights depend on the order.
CATEGORIES = {
    "title": "<h1",
    "heading": "<h2 <h3 <h4 <h5 <h6",
    "paragraph": "<p",
    "item": "<li <dd <dt",
    "table": "<table",
    "code": "<pre <code",
    "quote": "<blockquote quote",
    "strong": "<b <strong",
    "emphasis": "<i <em <small",
    "article": "<article",
    "main": "<main main",
    "body": "content entry article story post text body prose markdown message postbody articlebody",
    "menu": "<nav nav navigation navbar menu submenu breadcrumb breadcrumbs pagination pager toc dropdown",
    "header": "<header header masthead banner topbar",
    "footer": "<footer footer foot contentinfo copyright colophon",
    "aside": "<aside aside sidebar side complementary widget rail",
    "comments": "comment comments commentlist disqus respond kommentar kommentare commentaire comentarios",
    "related": "related recommended recommend popular trending teaser similar latest recent more outbrain",
    "sharing": "share sharing social sharedaddy follow newsletter subscribe signup cta",
    "advert": "ad ads advert advertisement sponsor sponsored promo",
    "overlay": "<dialog dialog modal popup cookie cookies consent gdpr overlay",
    "form": "<form <button <label btn button login search",
    "caption": "<figure <figcaption caption credit gallery",
    "byline": "<time author byline meta date tags bio signature user profile",
    "hidden": "<noscript hidden hide sr",
}

# Each namespace has its own hash seed, so that <main> and class="main" hash differently.
TAG_SEED = 1
ATTRIBUTE_SEED = 2
WORD_SEED = 3

_FNV_PRIME = 16777619
_SLOT_COUNT = 2048
# Columns of the table.
_KEY = 0
_FLAGS = 1


@inline_kernel
def update_hash(state: int, value: int) -> int:
    """Return `state` after one step of 32-bit FNV-1a."""
    return ((state ^ value) * _FNV_PRIME) & 0xFFFFFFFF


@inline_kernel
def lookup_flags(table: np.ndarray, name_hash: int) -> int:
    """Return the entry of `table` for `name_hash`, or 0 if the name is unknown."""
    slot = name_hash % _SLOT_COUNT
    while table[slot, _KEY] != 0 and table[slot, _KEY] != name_hash:
        slot = (slot + 1) % _SLOT_COUNT
    return table[slot, _FLAGS]


def hash_name(seed: int, name: str) -> int:
    """Return the hash that the kernels compute for `name`, without triggering compilation."""
    state = seed
    for byte in name.encode():
        state = update_hash.py_func(state, byte)  # type: ignore[attr-defined]
    return state


def hash_class_name(name: str) -> int:
    """Return the token of a class name that is one word, or two words joined by a hyphen."""
    first_hash, *other_hashes = (hash_name(WORD_SEED, word) for word in name.split("-"))
    if not other_hashes:
        return first_hash
    return update_hash.py_func(first_hash, other_hashes[0])  # type: ignore[attr-defined]


def _collect_flags() -> dict[int, int]:
    """Return the type and category bits of every known name, by the name's hash."""
    flags_by_hash = {}
    for seed, names_by_type in [(TAG_SEED, _TAGS_BY_TYPE), (ATTRIBUTE_SEED, _ATTRIBUTES_BY_TYPE)]:
        for name_type, names in names_by_type.items():
            for name in names.split():
                flags_by_hash[hash_name(seed, name)] = name_type
    for category, names in enumerate(CATEGORIES.values()):
        for name in names.split():
            seed = TAG_SEED if name.startswith("<") else WORD_SEED
            name_hash = hash_name(seed, name.removeprefix("<"))
            flags_by_hash[name_hash] = flags_by_hash.get(name_hash, 0) | 1 << (TYPE_BITS + category)
    return flags_by_hash


def _build_table() -> np.ndarray:
    """Return the linear-probing table that `lookup_flags` reads."""
    table = np.zeros((_SLOT_COUNT, 2), np.int64)
    for name_hash, flags in _collect_flags().items():
        slot = name_hash % _SLOT_COUNT
        while table[slot, _KEY]:
            slot = (slot + 1) % _SLOT_COUNT
        table[slot, _KEY] = name_hash
        table[slot, _FLAGS] = flags
    return table


FLAGS_TABLE = _build_table()
