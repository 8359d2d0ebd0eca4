import codecs
import json

import pyarrow as pa
import pytest

from corpus.errors import CrawlmillError
from corpus.tokens.settings import TokenizeSettings
from corpus.tokens.tokenizer import encode_texts, load_tokenizer
from tests.support.small_tokenizers import (
    END_TOKEN,
    START_TOKEN,
    write_bpe_tokenizer,
    write_number_tokenizer,
    write_unigram_tokenizer,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tokenizer.json"


def load_from_path(path, end_token=END_TOKEN, **settings):
    return load_tokenizer(TokenizeSettings(tokenizer=str(path), end_token=end_token, **settings))


def encode_with(path, texts, **settings):
    tokenizer = load_from_path(path, **settings)
    return encode_texts(str(path), pa.array(texts), tokenizer.start_id, tokenizer.end_id).to_pylist()


def test_gpt2_has_its_published_ids_and_encodes_a_literal_end_token_as_text(path):
    gpt2 = load_tokenizer(TokenizeSettings())
    path.write_bytes(gpt2.data)
    input_ids = encode_with(path, ["Hello world", "<|endoftext|>", ""], end_token="<|endoftext|>")
    assert input_ids == [[15496, 995, 50256], [27, 91, 437, 1659, 5239, 91, 29, 50256], [50256]]
    assert (gpt2.name, gpt2.vocabulary_size, gpt2.start_id, gpt2.end_id) == ("gpt2", 50257, None, 50256)


def test_ids_over_16_bits_are_enclosed_by_the_start_and_end_tokens(path):
    write_number_tokenizer(path, 70_000)
    input_ids = encode_with(path, ["69999 3", ""], start_token=START_TOKEN)
    assert input_ids == [[70_001, 69_999, 3, 70_002], [70_001, 70_002]]
    assert load_from_path(path).vocabulary_size == 70_003


def test_the_files_truncation_padding_and_template_are_not_applied(path):
    padding = {"strategy": {"Fixed": 8}, "direction": "Right", "pad_to_multiple_of": None}
    write_number_tokenizer(
        path,
        truncation={"max_length": 4, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        padding=padding | {"pad_id": 1000, "pad_type_id": 0, "pad_token": "<unk>"},
        post_processor={"type": "BertProcessing", "cls": ["<s>", 1001], "sep": ["</s>", 1002]},
    )
    assert encode_with(path, ["1", " ".join(map(str, range(20)))]) == [[1, 1002], [*range(20), 1002]]


def test_bpe_dropout_is_disabled(tmp_path):
    texts = ["abc abcab " * 100]
    with_dropout = write_bpe_tokenizer(tmp_path / "dropout.json", dropout=0.5)
    without_dropout = write_bpe_tokenizer(tmp_path / "no-dropout.json")
    assert encode_with(with_dropout, texts) == encode_with(without_dropout, texts)


@pytest.mark.parametrize("write_file", [write_unigram_tokenizer, write_bpe_tokenizer, write_number_tokenizer])
@pytest.mark.parametrize("is_special", [True, False])
def test_text_cannot_produce_a_start_or_end_token_from_the_base_vocabulary(path, write_file, is_special):
    config = json.loads(write_file(path).read_text())
    for token in config["added_tokens"]:
        token["special"] = is_special
    path.write_text(json.dumps(config))
    tokenizer = load_from_path(path, start_token=START_TOKEN)
    delimiter_ids = [tokenizer.start_id, tokenizer.end_id]
    [input_ids] = encode_with(path, ["a <s> b </s> c</s>d"], start_token=START_TOKEN)
    assert [token_id for token_id in input_ids if token_id in delimiter_ids] == delimiter_ids
    assert [input_ids[0], input_ids[-1]] == delimiter_ids


def test_a_special_token_in_text_is_encoded_with_ordinary_tokens(path):
    config = json.loads(write_unigram_tokenizer(path).read_text())
    vocabulary = [token for token, _ in config["model"]["vocab"]]
    [input_ids] = encode_with(path, ["a</s>"])
    assert [vocabulary[token_id] for token_id in input_ids] == [*"a</s>", "</s>"]


def test_a_directory_and_a_byte_order_mark_are_accepted(path):
    path.write_bytes(codecs.BOM_UTF8 + write_number_tokenizer(path).read_bytes())
    assert load_from_path(path.parent).end_id == 1002


def test_the_error_for_a_missing_end_token_lists_the_special_tokens(path):
    with pytest.raises(CrawlmillError, match=r"no token '<\|endoftext\|>'.\nSet tokenize.end_token.*</s>"):
        load_tokenizer(TokenizeSettings(tokenizer=str(write_number_tokenizer(path))))


@pytest.mark.parametrize("content", [b"", b"[]", b'{"model_max_length": 512}', b'{"model": {}}', b"\xff\x00"])
def test_a_file_that_is_not_a_tokenizer_is_rejected(path, content):
    path.write_bytes(content)
    with pytest.raises(CrawlmillError, match="is not a tokenizer"):
        load_from_path(path)
