"""Writers of minimal tokenizer.json files. Each returns the path that it wrote."""

import json
import string

START_TOKEN = "<s>"
END_TOKEN = "</s>"
UNKNOWN_TOKEN = "<unk>"
SPECIAL_TOKENS = (UNKNOWN_TOKEN, START_TOKEN, END_TOKEN)
ALPHABET = string.ascii_lowercase + "</>"


def write_tokenizer(path, model, **overrides):
    """A special token keeps its id in the model's vocabulary, or else gets the next unused id."""
    vocabulary = model["vocab"]
    if isinstance(vocabulary, dict):
        token_ids = dict(vocabulary)
    else:
        token_ids = assign_ids(token for token, _ in vocabulary)
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    added_tokens = [
        {"id": token_ids.setdefault(token, len(token_ids)), "content": token, **flags}
        for token in SPECIAL_TOKENS
    ]
    config = {
        "version": "1.0",
        "added_tokens": added_tokens,
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": model,
    }
    path.write_text(json.dumps(config | overrides, sort_keys=True))
    return path


def write_number_tokenizer(path, word_count=1000, **overrides):
    """The word `7` has id 7. <unk>, <s> and </s> have the three ids from `word_count`."""
    vocabulary = assign_ids([*map(str, range(word_count)), *SPECIAL_TOKENS])
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": UNKNOWN_TOKEN}
    return write_tokenizer(path, model, **overrides)


def write_unigram_tokenizer(path):
    vocabulary = [[token, 0] for token in SPECIAL_TOKENS] + [[character, -5] for character in ALPHABET]
    return write_tokenizer(path, {"type": "Unigram", "unk_id": 0, "vocab": vocabulary})


def write_bpe_tokenizer(path, dropout=None):
    """The merges produce `abc` and the end token."""
    merges = [["a", "b"], ["ab", "c"], ["<", "/"], ["</", "s"], ["</s", ">"]]
    model = {
        "type": "BPE",
        "vocab": assign_ids([UNKNOWN_TOKEN, *ALPHABET, *map("".join, merges)]),
        "merges": merges,
        "unk_token": UNKNOWN_TOKEN,
        "dropout": dropout,
    }
    return write_tokenizer(path, model)


def assign_ids(tokens):
    return {token: token_id for token_id, token in enumerate(tokens)}
