"""The `tokenizers` library, whose ids every encoder must reproduce.

Version 1.0 is up to 40 times as fast as 0.23, which transformers requires, and has another API.
"""

import os
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import orjson
import tokenizers

_HAS_COMPILED_API = hasattr(tokenizers.Tokenizer, "compile")


class ReferenceEncoder:
    """Encodes on one thread, since Spark runs one worker per core. Special tokens are ordinary text."""

    def __init__(self, config: dict[str, Any]) -> None:
        """`config` is a parsed tokenizer.json. Its padding and truncation are not applied."""
        serialized_config = orjson.dumps(config | {"padding": None, "truncation": None}).decode()
        tokenizer = tokenizers.Tokenizer.from_str(serialized_config)
        self._tokenizer = cast(Any, tokenizer.compile() if _HAS_COMPILED_API else tokenizer)
        if not _HAS_COMPILED_API:
            self._tokenizer.encode_special_tokens = True

    def get_vocabulary(self) -> dict[str, int]:
        """Return the id of each token, including the added ones."""
        return dict(self._tokenizer.get_vocab())

    def encode_texts(self, texts: Sequence[str]) -> list[np.ndarray]:
        if _HAS_COMPILED_API:
            tokenizers.set_max_threads(1)
            encodings = self._tokenizer.encode_batch(
                texts, add_special_tokens=False, encode_special_tokens=True
            )
            return [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [np.array(encoding.ids, np.uint32) for encoding in encodings]
