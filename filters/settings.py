"""Settings of the document filters and of PII masking."""

from pydantic import Field, field_validator

from corpus.settings import Settings
from filters.heuristics.settings import RuleSettings
from filters.quality.settings import QualitySettings


class BlockSettings(Settings):
    domains: list[str] = Field(default_factory=list)
    """Files with one domain per line. Documents of any source on those domains and their subdomains are
    dropped."""
    urls: list[str] = Field(default_factory=list)
    """Files with one URL per line. Documents of any source with those URLs are dropped."""
    allow: list[str] = Field(default_factory=list)
    """Files with one URL per line. If set, every other crawled page is dropped. Curated sources are
    exempt."""


class MaskSettings(Settings):
    emails: bool = True
    """Replace e-mail addresses with `[MaskedEmail]`."""
    ip_addresses: bool = True
    """Replace public IP addresses with `[MaskedIP]`."""


class DroppedSettings(Settings):
    include_text: bool = False
    """Add the masked `text` to `dropped/`. It is null for pages that were blocked or not extracted, and for
    text that overlaps a benchmark or the validation split."""


class FilterSettings(Settings):
    """The recipe keys that filters read. `Recipe` inherits them, so a new filter declares its key here."""

    seed: int = Field(default=0, ge=0, lt=1 << 63, strict=True)
    """The seed of all random choices: file sampling, the Pareto rule, the validation split and the
    shuffle."""

    languages: list[str] = Field(default_factory=lambda: ["en"])
    """The codes of the languages to keep. Crawled documents in other languages are dropped, and `[]` keeps
    all. The paper has no language filter."""

    steps: list[str] = Field(default_factory=list)
    """Your own functions, each as `module:function`, which score, annotate, drop or rewrite crawled
    documents."""

    where: str | None = Field(default=None, min_length=1)
    """A SQL predicate over the columns and `attributes`. Crawled documents for which it is false or null are
    dropped, and curated ones too if it reads `source`."""

    block: BlockSettings = BlockSettings()
    rules: RuleSettings = RuleSettings()
    quality: QualitySettings = QualitySettings()

    @field_validator("languages")
    @classmethod
    def _normalize_languages(cls, codes: list[str]) -> list[str]:
        from filters.language_codes import normalize_language_code  # langcodes is slow to import

        normalized_codes = set()
        for code in codes:
            normalized_code = normalize_language_code(code)
            if normalized_code is None:
                raise ValueError(
                    f"{code!r} names no language. Give codes such as en, de or zh, or [] for all."
                )
            normalized_codes.add(normalized_code)
        return sorted(normalized_codes)
