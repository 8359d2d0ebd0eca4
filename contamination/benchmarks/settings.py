"""The settings of one benchmark: the recipe table `[benchmarks.NAME]`."""

from typing import Literal

from pydantic import Field

from corpus.settings import Settings


class BenchmarkSettings(Settings):
    path: str | None = None
    """A file, directory, glob or URL. Without it, a known benchmark is downloaded."""

    fields: list[str] = Field(default_factory=list)
    """The text fields of an example, in order: passage, question, correct answer. A dotted path selects a
    nested field (`answers.text`). The default is a known benchmark's fields, or else every text field except
    ids and labels."""

    question: str | None = None
    """The field that is also matched on its own. The default is the field with a question-like name, or else
    the first field that is not named like an answer. A repeated template is the last choice."""

    unit: Literal["words", "characters"] = "words"
    """The unit of an n-gram: `words`, as in the paper, or `characters`, which is meant for Korean."""

    n: int | None = Field(default=None, ge=1, le=64)
    """The n-gram size at which a match makes an example dirty. The default follows the paper: the
    5th-percentile example length, clamped to between 8 and 13. The word-scrambling tasks have their own."""

    whole_split: bool = False
    """Declares that `path` is the whole split that lm-evaluation-harness scores, in the harness's order, so
    that lm_eval_samples.json is written. For your own benchmark, NAME must be the task's name."""

    publish_text: bool | None = None
    """Whether the output directory may quote the examples. The default is true, except for GPQA, whose terms
    forbid it."""

    revision: str | None = None
    """The branch, tag or commit to download from the Hub. The default is the latest, and the manifest records
    it."""
