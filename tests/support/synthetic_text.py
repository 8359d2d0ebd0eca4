"""Synthetic texts for classifier tests. A higher fraction of shop words makes a text more like a crawl."""

import random

import orjson

ENGLISH_WORDS = "the and that with this from have they which were about would"
GERMAN_WORDS = "der die und nicht eine sich auch werden zwischen über während können"
PROSE_WORDS = "river theory evidence century argued measured village novel climate history"
SHOP_WORDS = "cart checkout login discount shipping cookies subscribe coupon basket sale"


def generate_texts(count, shop_fraction, seed=0, length=60, function_words=ENGLISH_WORDS):
    """Return `count` texts of `length` words. `shop_fraction` of the content words are shop words."""
    rng = random.Random(f"{seed}:{shop_fraction}")
    weights = dict.fromkeys(function_words.split(), 1)
    weights |= dict.fromkeys(PROSE_WORDS.split(), 1 - shop_fraction)
    weights |= dict.fromkeys(SHOP_WORDS.split(), shop_fraction)
    return [" ".join(rng.choices(list(weights), list(weights.values()), k=length)) for _ in range(count)]


def write_jsonl(path, texts, field="text"):
    """Write one record per text, and return the path as a string."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(orjson.dumps({field: text}) + b"\n" for text in texts))
    return str(path)
