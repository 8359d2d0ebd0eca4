"""Encodes text as token ids, with any tokenizer that the `tokenizers` library can load."""

import codecs
import dataclasses
import functools
import os
import re
import uuid
from collections.abc import Collection
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from corpus.errors import CrawlmillError
from corpus.io import filesystem, streams
from corpus.jit import jit_kernel
from corpus.tokens import byte_level_encoder
from corpus.tokens.reference_encoder import ReferenceEncoder
from corpus.tokens.settings import TokenizeSettings

GPT2_REPOSITORY = "openai-community/gpt2@607a30d783dfa663caf39e06633721c8d4cfcd7e"
TOKENIZER_FILE_NAME = "tokenizer.json"
# Byte-fallback tokens, whitespace and single characters: the model needs them to encode ordinary text.
_ALPHABET_TOKEN_PATTERN = re.compile(r"<0x..>|\s*|.")


@dataclasses.dataclass(frozen=True)
class LoadedTokenizer:
    """The content of a tokenizer.json, and the properties that a trainer needs."""

    data: bytes = dataclasses.field(repr=False)
    name: str
    vocabulary_size: int
    start_id: int | None
    end_id: int


def load_tokenizer(settings: TokenizeSettings) -> LoadedTokenizer:
    """Return the tokenizer that `settings` names, after validating its start and end tokens."""
    data = _read_tokenizer_file(settings.tokenizer)
    try:
        config = _parse_config(data)
        vocabulary = ReferenceEncoder(config).get_vocabulary()
    except Exception as error:  # the library raises no narrower class
        raise CrawlmillError(
            f"{settings.tokenizer} is not a tokenizer: {str(error)[:200]}\n"
            f"Set tokenize.tokenizer to a {TOKENIZER_FILE_NAME} or to a name on the Hub."
        ) from None
    for setting_name, token in (("start_token", settings.start_token), ("end_token", settings.end_token)):
        if token is not None and token not in vocabulary:
            special_tokens = [
                added["content"] for added in config.get("added_tokens", ()) if added["special"]
            ]
            examples = f": {', '.join(special_tokens[:8])}" if special_tokens else ""
            raise CrawlmillError(
                f"The tokenizer {settings.tokenizer} has no token {token!r}.\n"
                f"Set tokenize.{setting_name} to a token in its vocabulary{examples}."
            )
    return LoadedTokenizer(
        data=data,
        name=settings.tokenizer,
        vocabulary_size=max(vocabulary.values()) + 1,
        start_id=None if settings.start_token is None else vocabulary[settings.start_token],
        end_id=vocabulary[settings.end_token],
    )


def encode_texts(tokenizer_url: str, texts: pa.Array, start_id: int | None, end_id: int) -> pa.Array:
    """Return a list array of each text's ids, preceded by `start_id`, if any, and followed by `end_id`.

    The characters of a special token inside a text are encoded as ordinary text.
    """
    ids = _load_worker_encoder(tokenizer_url, start_id, end_id).encode_texts(texts)
    prefix = np.array([] if start_id is None else [start_id], np.int32)
    offsets = ids.offsets.to_numpy()
    values = _add_delimiters(ids.values.to_numpy(), offsets, prefix, end_id)
    return pa.ListArray.from_arrays(
        pa.array(offsets + np.arange(len(offsets)) * (len(prefix) + 1), pa.int32()), values
    )


@jit_kernel
def _add_delimiters(ids: np.ndarray, offsets: np.ndarray, prefix: np.ndarray, end_id: int) -> np.ndarray:
    """Return the concatenation of each ids[offsets[row] : offsets[row + 1]] between `prefix` and `end_id`."""
    row_count = len(offsets) - 1
    values = np.empty(offsets[-1] - offsets[0] + row_count * (len(prefix) + 1), np.int32)
    start = 0
    for row in range(row_count):
        row_ids = ids[offsets[row] : offsets[row + 1]]
        output = values[start + len(prefix) :]
        for index in range(len(prefix)):
            values[start + index] = prefix[index]
        for index in range(len(row_ids)):  # Numba's slice assignment does not compile to SIMD instructions
            output[index] = row_ids[index]
        output[len(row_ids)] = end_id
        start += len(prefix) + len(row_ids) + 1
    return values


def _read_tokenizer_file(name: str) -> bytes:
    """Return the tokenizer.json for a path, a URL, a directory or a name on the Hub."""
    if name == "gpt2":
        return _download_from_hub(GPT2_REPOSITORY)
    url = filesystem.normalize_url(name)
    is_path = name.endswith(".json") or "://" in name or os.path.exists(url)
    if not is_path:
        return _download_from_hub(name)
    with streams.open_bytes(f"{url}/{TOKENIZER_FILE_NAME}" if os.path.isdir(url) else url) as file:
        return file.read()


def _download_from_hub(name: str) -> bytes:
    from huggingface_hub import errors, hf_hub_download, utils

    repository, _, revision = name.partition("@")
    utils.disable_progress_bars()
    utils.logging.set_verbosity_error()
    try:
        path = hf_hub_download(repository, TOKENIZER_FILE_NAME, revision=revision or None)
        return filesystem.read_bytes(path)
    except (OSError, ValueError, errors.HTTPError, errors.EntryNotFoundError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise CrawlmillError(
            f"The tokenizer {repository} cannot be fetched from the Hub: {cause:.200}\n"
            f"Check the name and the network, or set tokenize.tokenizer to a local {TOKENIZER_FILE_NAME}."
        ) from None


class _Encoder:
    """Gives each text to the faster encoder that supports it."""

    def __init__(self, config: dict[str, Any]) -> None:
        self._config = config
        is_byte_level = byte_level_encoder.supports_config(config)
        self._byte_level = byte_level_encoder.ByteLevelEncoder(config) if is_byte_level else None

    @functools.cached_property
    def _reference(self) -> ReferenceEncoder:
        return ReferenceEncoder(self._config)

    def encode_texts(self, texts: pa.Array) -> pa.Array:
        """Return a large list array of each text's int32 ids."""
        if self._byte_level is None:
            return self._encode_with_reference(texts)
        needs_reference = self._byte_level.find_unsupported_texts(texts)
        if not needs_reference.any():
            return self._byte_level.encode_texts(texts)
        byte_level_ids = self._byte_level.encode_texts(texts.filter(~needs_reference))
        reference_ids = self._encode_with_reference(texts.filter(needs_reference))
        rows = np.argsort(needs_reference, kind="stable")  # of `texts`, in the order of the concatenation
        return pa.concat_arrays([byte_level_ids, reference_ids]).take(np.argsort(rows))

    def _encode_with_reference(self, texts: pa.Array) -> pa.Array:
        ids_by_text = self._reference.encode_texts(texts.to_pylist())
        offsets = np.cumsum([0, *map(len, ids_by_text)])
        return pa.LargeListArray.from_arrays(
            offsets, np.concatenate([np.zeros(0, np.int32), *ids_by_text], dtype=np.int32)
        )


@functools.lru_cache(maxsize=1)
def _load_worker_encoder(url: str, start_id: int | None, end_id: int) -> _Encoder:
    """Return an encoder that emits neither special tokens nor `start_id` and `end_id`."""
    config = _parse_config(filesystem.read_bytes(url))
    _disable_special_tokens(config, (start_id, end_id))
    return _Encoder(config)


def _parse_config(data: bytes) -> dict[str, Any]:
    """Return the content of a tokenizer.json, without BPE dropout, which is random."""
    config: dict[str, Any] = orjson.loads(data.removeprefix(codecs.BOM_UTF8))
    if config["model"].get("dropout"):
        config["model"]["dropout"] = None
    return config


def _disable_special_tokens(config: dict[str, Any], delimiter_ids: Collection[int | None]) -> None:
    """Append a random suffix to the special tokens in `config`, so that no text matches them.

    The library can skip special tokens when it matches added tokens. But a model with `</s>` in its base
    vocabulary, such as XLM-R or T5, would still emit the end token for a page's closing tag.
    """
    model = config["model"]
    suffix = uuid.uuid4().hex
    renamed: dict[str, str] = {}
    for token in config.get("added_tokens", ()):
        content = token["content"]
        is_special = token["special"] or token["id"] in delimiter_ids
        is_required = content == model.get("unk_token") or _ALPHABET_TOKEN_PATTERN.fullmatch(content)
        if is_special and not is_required:
            renamed[content] = content + suffix
            token["content"] = renamed[content]
    if isinstance(model["vocab"], list):  # a Unigram model
        model["vocab"] = [[renamed.get(token, token), score] for token, score in model["vocab"]]
    else:
        model["vocab"] = {renamed.get(token, token): token_id for token, token_id in model["vocab"].items()}
    if merges := model.get("merges"):
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in merges)
        model["merges"] = [pair for pair in pairs if renamed.keys().isdisjoint([*pair, "".join(pair)])]
    config["post_processor"] = None  # it refers to special tokens by their old names, and is not applied
