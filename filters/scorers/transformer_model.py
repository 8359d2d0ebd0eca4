"""Runs a sequence classifier so that a text's logits do not depend on the other texts.

Floating-point results vary with a tensor's shape and with the thread count. On a CPU, each text is therefore
a batch of its own, on one thread. On a GPU, a batch's shape is a function of each of its texts' lengths.
"""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import transformers

from corpus.errors import CrawlmillError

MAX_TOKENS = 8192  # for a model with a longer context, or none
MAX_CHARACTERS_PER_TOKEN = 16  # the rest of a long text is not tokenized
GPU_BATCH_TOKENS = 16384
GPU_LENGTH_MULTIPLE = 64

_MAX_CAUSE_LENGTH = 200

type Encoding = dict[str, list[int]]


class TransformerModel:
    def __init__(self, directory: str, device: str) -> None:
        os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Spark runs one worker per core
        torch.set_num_threads(1)
        self._tokenizer, model = _load_pretrained(directory)
        self._model = model.to(device).eval()
        self._max_tokens = _get_max_tokens(self._tokenizer, model)
        self._is_batched = device != "cpu" and _supports_padding(self._tokenizer, model)

    def compute_logits(self, texts: Sequence[str]) -> np.ma.MaskedArray:
        """Return a float64 row for each text's first tokens. It is masked for a text without tokens."""
        logits = np.ma.masked_invalid(np.full((len(texts), self._model.config.num_labels), np.nan))
        pending: defaultdict[int, dict[int, Encoding]] = defaultdict(dict)  # by padded length, then by row
        results = []  # left on the device, so that it computes while the next texts are tokenized
        for row, encoding in self._iter_encodings(texts):
            length = self._get_padded_length(len(encoding["input_ids"]))
            pending[length][row] = encoding
            if len(pending[length]) == self._get_batch_size(length):
                batch = pending.pop(length)
                results.append((list(batch), self._run_batch(list(batch.values()), length)))
        for length, batch in pending.items():
            results.append((list(batch), self._run_batch(list(batch.values()), length)))
        for rows, batch_logits in results:
            logits[rows] = batch_logits.cpu().numpy()
        return logits

    def _iter_encodings(self, texts: Sequence[str]) -> Iterator[tuple[int, Encoding]]:
        for row, text in enumerate(texts):
            encoding = self._encode_text(text[: MAX_CHARACTERS_PER_TOKEN * self._max_tokens])
            if encoding["input_ids"]:
                yield row, encoding

    def _encode_text(self, text: str) -> Encoding:
        return dict(self._tokenizer(text, truncation=True, max_length=self._max_tokens))

    def _get_padded_length(self, token_count: int) -> int:
        if not self._is_batched:
            return token_count
        return min(self._max_tokens, token_count + -token_count % GPU_LENGTH_MULTIPLE)

    def _get_batch_size(self, length: int) -> int:
        """Return the maximum number of texts. A padded batch has one more row."""
        return max(1, GPU_BATCH_TOKENS // length - 1) if self._is_batched else 1

    @torch.inference_mode()
    def _run_batch(self, encodings: list[Encoding], length: int) -> torch.Tensor:
        text_count = len(encodings)
        if self._is_batched:
            # At least one row has padding: transformers selects another attention kernel if none does.
            filler_count = self._get_batch_size(length) + 1 - text_count
            encodings = [*encodings, *itertools.repeat(self._encode_text("."), filler_count)]
            columns = self._tokenizer.pad(encodings, padding="max_length", max_length=length)
        else:
            columns = {name: [values] for name, values in encodings[0].items()}
        inputs = {
            name: torch.from_numpy(np.array(rows)).to(self._model.device) for name, rows in columns.items()
        }
        return self._model(**inputs).logits[:text_count]


def _load_pretrained(directory: str) -> tuple[Any, Any]:
    """Return the tokenizer and the model. transformers would substitute blank ones for missing files."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options = {"local_files_only": True, "trust_remote_code": False}
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            directory, split_special_tokens=True, **options
        )
        model, loading_info = transformers.AutoModelForSequenceClassification.from_pretrained(
            directory, dtype=torch.float32, output_loading_info=True, **options
        )
    except Exception as error:  # the libraries share no narrower class
        cause = str(error).replace(directory, "its directory").strip().partition("\n")[0]
        raise _build_loading_error(cause[:_MAX_CAUSE_LENGTH].rstrip(".")) from None
    if missing_weights := loading_info["missing_keys"]:
        raise _build_loading_error(f"it has no weights for {min(missing_weights)}")
    if len(tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()) <= 1:
        raise _build_loading_error("it has no tokenizer files")
    return tokenizer, model


def _build_loading_error(cause: str) -> CrawlmillError:
    return CrawlmillError(
        f"transformers cannot load quality.model: {cause}.\n"
        "Use a model without custom code, saved with its tokenizer by save_pretrained."
    )


def _get_max_tokens(tokenizer: Any, model: Any) -> int:
    position_count = getattr(model.config, "max_position_embeddings", None) or 0
    # RoBERTa's positions start after its padding index.
    padding_index = getattr(getattr(model.base_model, "embeddings", None), "padding_idx", None)
    has_position_offset = hasattr(getattr(model.base_model, "embeddings", None), "position_embeddings")
    if padding_index is not None and has_position_offset:
        position_count -= padding_index + 1
    return int(
        min(tokenizer.model_max_length, position_count if position_count > 0 else MAX_TOKENS, MAX_TOKENS)
    )


def _supports_padding(tokenizer: Any, model: Any) -> bool:
    """Return whether padding leaves the logits unchanged. A decoder finds its last token by pad_token_id."""
    return bool(
        tokenizer.pad_token_id is not None
        and tokenizer.pad_token_id == getattr(model.config, "pad_token_id", None)
        and tokenizer.padding_side == "right"
        and "attention_mask" in tokenizer.model_input_names
    )
