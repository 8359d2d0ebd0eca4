import itertools
import json
import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus.tokens import byte_level_encoder
from corpus.tokens.byte_level_encoder import SPLIT_PATTERNS, ByteLevelEncoder, list_byte_symbols
from corpus.tokens.reference_encoder import ReferenceEncoder
from corpus.tokens.settings import TokenizeSettings
from corpus.tokens.tokenizer import encode_texts, load_tokenizer

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
END_TOKEN = "<|endoftext|>"
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
FRAGMENTS = [
    *"abstAS1/'!<> \n\r\t\x00\x85\xa0éſ中。٣½ǅʰ😀\u0301\u2028\u3000\ufeff\u088f\U00010940\U0010ffff",
    *("  ", "'s", "'LL", "'ve", "1234", "ab" * 20, "-" * 70, " " * 70, "<tool>", END_TOKEN),
]
TEXTS = st.lists(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2)).map("".join), max_size=8)


def build_split(pattern, **options):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split | options, BYTE_LEVEL | {"use_regex": False}]}


SUPPORTED_PRE_TOKENIZERS = {"gpt2": BYTE_LEVEL} | {
    name: build_split(pattern) for name, pattern in SPLIT_PATTERNS.items()
}
# gigatoken loads each of these, and applies other rules.
MISREAD_PRE_TOKENIZERS = [
    BYTE_LEVEL | {"use_regex": False},
    build_split(SPLIT_PATTERNS["llama3"], behavior="Contiguous"),
]


def build_config(merges, pre_tokenizer, extra_tokens=()):
    tokens = dict.fromkeys([*list_byte_symbols(), *map("".join, merges), *extra_tokens])
    vocabulary = {token: token_id for token_id, token in enumerate(tokens)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": merges}
    return {"version": "1.0", "added_tokens": [], "pre_tokenizer": pre_tokenizer, "model": model}


def build_random_config(generator, pre_tokenizer):
    """Merges cross word boundaries, so that a wrong boundary changes the ids."""
    tokens = list("abstAS1/'!-ĠĊčÃ©ä¸Ì")
    merges = {}
    for _ in range(300):
        pair = tuple(generator.choice(tokens[: generator.choice([19, len(tokens)])]) for _ in range(2))
        merges[pair] = None
        tokens.append("".join(pair))
    merges = list(merges)
    if generator.random() < 0.5:
        generator.shuffle(merges)
    added_tokens = [END_TOKEN, *generator.sample(["<tool>", "  "], generator.randrange(3))]
    extra_tokens = ["ab" * 20, "1234", "123", *added_tokens]  # no merge produces these
    config = build_config(merges, pre_tokenizer, generator.sample(extra_tokens, len(extra_tokens)))
    vocabulary = config["model"]["vocab"]
    if generator.random() < 0.5:
        token_ids = generator.sample(range(len(vocabulary)), len(vocabulary))
        vocabulary.update(zip(vocabulary, token_ids, strict=True))
    config["model"]["ignore_merges"] = generator.random() < 0.5
    config["normalizer"] = generator.choice([None, {"type": "NFC"}])
    for content in added_tokens:
        flags = {name: generator.random() < 0.5 for name in TOKEN_FLAGS}
        flags["special"] = content == END_TOKEN
        if content.isspace():  # as in GPT-NeoX; the reference fails on whitespace that strips whitespace
            flags |= {"single_word": False, "lstrip": False, "rstrip": False}
        config["added_tokens"].append({"id": vocabulary[content], "content": content, **flags})
    return config


def assert_reference_ids(path, config, texts):
    """The texts are a slice, so that the array has an offset."""
    end_id = config["model"]["vocab"][END_TOKEN]
    expected = [[*ids.tolist(), end_id] for ids in ReferenceEncoder(config).encode_texts(texts)]
    array = pa.array(["\u088f", *texts])[1:]
    assert encode_texts(str(path), array, None, end_id).to_pylist() == expected


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10_000),
    pre_tokenizer=st.sampled_from([*SUPPORTED_PRE_TOKENIZERS.values(), *MISREAD_PRE_TOKENIZERS]),
    texts=TEXTS,
)
def test_random_tokenizers_give_the_reference_ids(tmp_path_factory, seed, pre_tokenizer, texts):
    generator = random.Random(seed)
    config = build_random_config(generator, pre_tokenizer)
    assert byte_level_encoder.supports_config(config) == (pre_tokenizer not in MISREAD_PRE_TOKENIZERS)
    texts += ["".join(generator.choices(FRAGMENTS, k=generator.randrange(12))) for _ in range(100)]
    if pre_tokenizer in MISREAD_PRE_TOKENIZERS:  # the reference would emit the end token for such a word
        texts = [text for text in texts if END_TOKEN not in text]
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    path.write_text(json.dumps(config))
    assert_reference_ids(path, config, texts)


@pytest.mark.parametrize("raw_token", [" ", "中"])
def test_a_vocabulary_that_is_not_byte_level_is_left_to_the_reference(raw_token):
    assert byte_level_encoder.supports_config(build_config([], BYTE_LEVEL))
    assert not byte_level_encoder.supports_config(build_config([], BYTE_LEVEL, [raw_token]))


def test_repeated_merges_and_ids_are_left_to_the_reference():
    config = build_config([["a", "b"], ["b", "c"]], BYTE_LEVEL)
    assert byte_level_encoder.supports_config(config)
    config["model"]["vocab"]["ab"] = config["model"]["vocab"]["x"]
    assert not byte_level_encoder.supports_config(config)
    assert not byte_level_encoder.supports_config(
        build_config([["a", "b"], ["b", "c"], ["a", "b"]], BYTE_LEVEL)
    )


def test_the_normalized_form_of_an_added_token_is_left_to_the_reference():
    flags = dict.fromkeys(TOKEN_FLAGS, False) | {"normalized": True}
    added_tokens = [{"id": 256, "content": "e\u0301", **flags}]
    config = build_config([], BYTE_LEVEL) | {"normalizer": {"type": "NFC"}, "added_tokens": added_tokens}
    assert ByteLevelEncoder(config).find_unsupported_texts(pa.array(["\xe9", "e"])).tolist() == [True, False]


def test_gpt2_gives_the_reference_ids_before_and_after_its_cache_is_cleared(tmp_path, monkeypatch):
    path = tmp_path / "tokenizer.json"
    path.write_bytes(load_tokenizer(TokenizeSettings()).data)
    config = json.loads(path.read_bytes())
    assert byte_level_encoder.supports_config(config)
    monkeypatch.setattr(byte_level_encoder, "_MAX_EXCESS_TOKENS", 100)
    generator = random.Random(0)
    for _ in range(2):
        texts = ["".join(generator.choices(FRAGMENTS, k=generator.randrange(40))) for _ in range(2000)]
        assert_reference_ids(path, config, texts)


@pytest.mark.parametrize("name", SUPPORTED_PRE_TOKENIZERS)
def test_a_text_of_several_megabytes_has_the_reference_ids(name):
    """gigatoken's batch encoder may split a long text into chunks."""
    config = json.loads(load_tokenizer(TokenizeSettings()).data) | {
        "added_tokens": [],
        "post_processor": None,
    }
    config["pre_tokenizer"] = SUPPORTED_PRE_TOKENIZERS[name]
    encoder = ByteLevelEncoder(config)
    fragments = pa.array(FRAGMENTS)
    supported_fragments = fragments.filter(~encoder.find_unsupported_texts(fragments)).to_pylist()
    text = "".join(random.Random(0).choices(supported_fragments, k=1_000_000))
    [expected] = ReferenceEncoder(config).encode_texts([text])
    assert np.array_equal(encoder.encode_texts(pa.array([text])).flatten().to_numpy(), expected)


@pytest.mark.parametrize("name", ["gpt2", "o200k"])  # o200k also distinguishes marks and letter cases
def test_every_supported_character_is_in_the_same_class_as_for_the_reference(name):
    merges = [[prefix, symbol] for prefix in "a1!" for symbol in list_byte_symbols()]
    config = build_config(merges, SUPPORTED_PRE_TOKENIZERS[name])
    characters = map(chr, itertools.chain(range(0xD800), range(0xE000, 0x34000), range(0xE0000, 0xE0200)))
    texts = pa.array(f"a{character}\n1{character}\n!{character}\n" for character in characters)
    encoder = ByteLevelEncoder(config)
    supported_texts = texts.filter(~encoder.find_unsupported_texts(texts)).to_pylist()
    assert len(supported_texts) > 140_000
    chunks = ["".join(chunk) for chunk in itertools.batched(supported_texts, 256, strict=False)]
    expected = ReferenceEncoder(config).encode_texts(chunks)
    for chunk, ids, expected_ids in zip(
        chunks, encoder.encode_texts(pa.array(chunks)).to_pylist(), expected, strict=True
    ):
        assert ids == expected_ids.tolist(), ascii(chunk[:2])
