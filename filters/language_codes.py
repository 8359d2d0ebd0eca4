"""Language codes: ISO 639-1 where the language has one, in the variants that Common Crawl uses."""

import functools
from collections.abc import Iterable

import langcodes

from corpus.errors import CrawlmillError

UNKNOWN_LANGUAGE = "und"

# The languages of `filters.language`, listed so that checking a recipe does not load the model.
_DETECTABLE_LANGUAGES = """ace af ak am an ar ary arz as az ba be bg bik bn br bs ca crh cs cy da de dz el
en eo es et eu ext fa fi fo fr fuv fy ga gcf gcr gd gl gn gom grc gu guw ha hbo he hi hr ht hu hy id ig is
it ja jv ka kab ki kk km kn ko ku ky la lb lg lij ln lo lt ltg lv mg mk ml mn mr ms mt my ne nl nn no nso oc
om or pa pcm pl ps pt qu ro ru rw sa sdh se si sk sl sn so sq sr st sv sw ta te tg th tk tl tr tt ug uk ur
uz uzs vec vi vo wa wuu xh yi yo yue zh zu"""
# Detectable languages that Common Crawl's detector, CLD2, labels as another language or not at all.
_LANGUAGES_UNKNOWN_TO_CLD2 = """ace an ary arz bik crh ext fuv gcf gcr gom grc guw hbo kab ki lij ltg pcm sdh
se uzs vec wa wuu yue"""
_SPECIAL_CODES = ("mis", "mul", "zxx")  # uncoded, multiple languages, no linguistic content
_COMMON_CRAWL_CODES = {"nb": "no", "fil": "tl"}


@functools.lru_cache(maxsize=4096)
def normalize_language_code(code: str | None) -> str | None:
    """Return the normalized form of `eng`, `EN`, `en-US` or `eng_Latn`, or None if `code` is no language."""
    primary_subtag = (code or "").strip().replace("_", "-").partition("-")[0]
    try:
        tag = langcodes.Language.get(primary_subtag)
    except ValueError:
        return None
    language = tag.prefer_macrolanguage().language
    if not language or not tag.is_valid() or language in _SPECIAL_CODES:
        return None
    return _COMMON_CRAWL_CODES.get(language, language)


@functools.cache
def are_known_to_cld2(languages: tuple[str, ...]) -> bool:
    """Return whether Common Crawl's language records can name each of the normalized codes."""
    return set(_LANGUAGES_UNKNOWN_TO_CLD2.split()).isdisjoint(languages)


def get_detectable_languages() -> set[str]:
    """Return the codes that `filters.language.detect_languages` can produce."""
    return set(_DETECTABLE_LANGUAGES.split())


def check_languages_detectable(languages: Iterable[str]) -> None:
    """Raise CrawlmillError if the detector does not support one of the normalized codes in `languages`."""
    detectable_languages = get_detectable_languages()
    for code in languages:
        if code not in detectable_languages:
            raise CrawlmillError(
                f"crawlmill cannot detect the language {code}, so it would drop every page.\n"
                "Set languages=[], and select pages with a user step or with quality.references."
            )
