"""Distinguishes e-mail addresses from code of the same form, such as `q@k.transpose(1, 2)`."""

import functools
import re

# Not in the public suffix list, but used for mailboxes in private networks and in examples.
_PRIVATE_TOP_LEVEL_DOMAINS = (
    "corp",
    "example",
    "home",
    "internal",
    "intranet",
    "lan",
    "local",
    "localdomain",
)
# In the list, but far more often attribute names or file extensions. Paraguay's addresses end in "com.py".
_IGNORED_TOP_LEVEL_DOMAINS = ("data", "dot", "map", "mov", "py", "target", "zip")
_GENERIC_LABELS = frozenset(("com", "edu", "gov", "mil", "net", "org"))

_FILE_EXTENSIONS = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".avif", ".css", ".js")  # logo@2x.png
# The SSH user of Git hosts, and a Message-ID that starts with a timestamp.
_NON_MAILBOX_PATTERN = re.compile(r"git\Z|\d{12,}\.")
_VERSION_PATTERN = re.compile(r"v?\d+\.\d")
# An attribute of a well-known object. Some domains also start in this way, as in tf.uni-freiburg.de.
_ATTRIBUTE_PATTERN = re.compile(r"(?:self|cls|this|np|jnp|tf|torch)\.(?!(?:com|edu|org)\b)")
# A large provider's domain with a mistyped suffix, or a generic suffix joined to the next word.
_MISTYPED_DOMAIN_PATTERN = re.compile(
    r"(?:gmail|hotmail|icloud|outlook|yahoo)\.|.*\.(?:com|edu|gov|net|org)[^.]+\Z"
)
# Text that lost its line breaks joins the next word, number or URL to any suffix: firma.deTelefon
_JOINED_WORD_PATTERN = re.compile(r"(?<=[a-z]{2})(?:\.?[A-Z]|\d|http)\w{0,63}\Z")
_EXPRESSION_PREFIX_PATTERN = re.compile(r"(?:\s[-+*/]?=\s|(?<![A-Za-z] )\breturn\s)[^\"'<:]*\Z")
_MAX_VARIABLE_LENGTH = 2
_TENSOR_METHODS = ("mm", "mv", "new", "select", "to")  # those that are also top-level domains


def is_email_address(local_part: str, domain: str, prefix: str, suffix: str) -> bool:
    """Return whether `local_part@domain` is an address, given the text before and after it in its line."""
    if not local_part or _NON_MAILBOX_PATTERN.match(local_part) or _VERSION_PATTERN.match(domain):
        return False
    if _ATTRIBUTE_PATTERN.match(domain) and (len(local_part) == 1 or _count_code_signs(prefix, suffix)):
        return False
    lowercase_domain = domain.lower()
    if lowercase_domain.endswith(_FILE_EXTENSIONS):
        return False
    labels = lowercase_domain.split(".")
    if not _GENERIC_LABELS.isdisjoint(labels[1:]):
        return True
    is_plausible_domain = (
        _has_top_level_domain(domain)
        or _has_top_level_domain(_JOINED_WORD_PATTERN.sub("", domain))
        or _MISTYPED_DOMAIN_PATTERN.match(lowercase_domain) is not None
    )
    return is_plausible_domain and not _is_matrix_product(local_part, labels, prefix, suffix)


def _is_matrix_product(left_operand: str, labels: list[str], prefix: str, suffix: str) -> bool:
    """Return whether at least two signs of code are present. Each one alone also occurs with addresses.

    A short `left_operand` is a sign only if the domain's `labels` resemble code too.
    """
    has_one_letter_operand = len(labels) == 2 and len(labels[0]) == 1
    has_short_operand = len(left_operand) <= _MAX_VARIABLE_LENGTH and labels[-1] in _TENSOR_METHODS
    return (has_one_letter_operand or has_short_operand) + _count_code_signs(prefix, suffix) >= 2


def _count_code_signs(prefix: str, suffix: str) -> int:
    is_call_or_subscript = suffix.startswith(("(", "[", "_"))
    is_in_expression = _EXPRESSION_PREFIX_PATTERN.search(prefix) is not None and "mail" not in prefix.lower()
    return is_call_or_subscript + is_in_expression


def _has_top_level_domain(domain: str) -> bool:
    name, _, last_label = domain.rpartition(".")
    is_camel_case = last_label[:1].islower() and not last_label.islower()  # w.mT
    is_listed = last_label.lower() in _load_top_level_domains() or last_label.startswith("xn--")
    return bool(name) and is_listed and not is_camel_case


@functools.cache
def _load_top_level_domains() -> frozenset[str]:
    """Return the last labels of the public suffix list that tldextract bundles, with our adjustments."""
    import tldextract  # slow to import

    suffixes = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None).tlds
    last_labels = frozenset(suffix.rpartition(".")[2] for suffix in suffixes)
    return last_labels.union(_PRIVATE_TOP_LEVEL_DOMAINS).difference(_IGNORED_TOP_LEVEL_DOMAINS)
