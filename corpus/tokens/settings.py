"""Settings for tokenization, shards and the validation split."""

from pydantic import Field

from corpus.settings import Settings


class TokenizeSettings(Settings):
    tokenizer: str = Field(default="gpt2", min_length=1)
    """A name on the Hugging Face Hub, with an optional `@revision`, or the path of a `tokenizer.json`. The
    paper uses GPT-2's tokenizer."""

    start_token: str | None = None
    """A token to prepend to each document, such as `<s>`. The paper uses none."""

    end_token: str = "<|endoftext|>"
    """The token to append to each document. The default is GPT-2's; other tokenizers use a token such as
    `</s>`."""

    shard_bytes: int = Field(default=128 << 20, ge=1 << 10, le=512 << 20)
    """The approximate size in bytes of a shard's text. A worker holds one shard's text in memory to shuffle
    it."""


class ValidationSettings(Settings):
    fraction: float = Field(default=0.005, ge=0, le=0.5)
    """The probability that a document is held out for validation. If it is above 0, a corpus of at least five
    documents gets at least one validation document, unless nearly every document overlaps another."""

    max_documents: int = Field(default=20_000, ge=1)
    """The approximate maximum number of validation documents. On a large corpus, `fraction` is lowered to
    meet it."""
