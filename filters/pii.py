"""Masks e-mail addresses and public IP addresses.

A kernel finds the few lines that could contain one, and regular expressions read only those lines.
"""

import ipaddress
import re
import string

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.jit import get_string_buffers, jit_kernel
from filters.email_addresses import is_email_address
from filters.settings import MaskSettings

# Each placeholder is one non-dictionary word. Masking runs after decontamination, so a placeholder of real
# words could complete a benchmark sentence, and one without words could join the two halves of one.
EMAIL_PLACEHOLDER = "[MaskedEmail]"
IP_ADDRESS_PLACEHOLDER = "[MaskedIP]"

# Latin, Greek and Cyrillic. Chinese and Japanese text adjoins an address without a space, so it is excluded.
_LETTERS = string.ascii_letters + "".join(filter(str.isalpha, map(chr, range(0xC0, 0x530))))
_LOCAL_PART_SYMBOLS = ".%+-'"
_LOCAL_PART_CHARACTERS = _LETTERS + string.digits + "_" + _LOCAL_PART_SYMBOLS
_EMAIL_DOMAIN_PATTERN = re.compile(
    rf"(?:@|%(?:25)?40)(?P<domain>(?:[{_LETTERS}0-9][{_LETTERS}0-9_-]*+\.)+"
    rf"(?:xn--[a-z0-9]+|[{_LETTERS}]{{2}}[{_LETTERS}0-9]*))"
)
# In JSON or code, such as a tool call's arguments, the letter after a backslash belongs to the escape.
_ESCAPE_PATTERN = re.compile(r"[nrt]|u[\da-fA-F]{4}")

_IP_ADDRESS_PATTERN = re.compile(
    r"(?=\d)(?:(?<![A-Za-z\d])|(?<=\\[nrt])|(?<=%[\dA-Fa-f]{2})|(?<=%25[\dA-Fa-f]{2}))(?<!\d\.)"
    r"(?:(?P<ipv4>\d{1,3}(?:\.\d{1,3}){3})|[23][\da-fA-F]{3}(?::[\da-fA-F]{0,4}){2,7}(?<![^:]:))"
    r"(?![A-Za-z\d]|\.\d)",
    re.ASCII,
)
# Every address contains one. A search for a pattern that starts with a literal character is much faster.
_IP_ADDRESS_HINTS = (re.compile(r"\.[0-9]{1,3}\.[0-9]"), re.compile(r":[0-9a-fA-F]{0,4}:"))

# The characters around a candidate that distinguish an address from code or a version number.
_PREFIX_LENGTH = 48
_SUFFIX_LENGTH = 8
_VERSION_PREFIX_PATTERN = re.compile(
    r"(?:(?:version(?:s|_?(?:name|number|prefix|string))?|\b(?:v|ver|release|build|firmware|rev|revision"
    r"|sections?|chapter|clause|paragraph|kernel|table|figure|ec|oid))"
    r"[\s.:=\"'(\[>_*`]*(?:is |was |number )?|§\s*)$",
    re.IGNORECASE,
)
_COMPARISON_PATTERN = re.compile(r"[=~<>]=\s?$")  # numpy==1.26.4.1, but also ip.addr == 45.33.32.156
_VERSION_SUFFIX_PATTERN = re.compile(r"\.(?:dll|exe|jar|nupkg|tar|tgz|whl)\b|-(?:alpha|beta|rc\d)")
# Weaker evidence, from anywhere in the prefix, or a Markdown heading.
_SOFTWARE_CONTEXT_PATTERN = re.compile(
    r"\b(?:(?:up|down)grad|updat|bump|driver|firmware|fixed|install|patch|releas|version)|^#+ \[?$",
    re.IGNORECASE,
)
_NETWORK_PREFIX_PATTERN = re.compile(
    r"(?:\b|_)(?:ips?|ipv4|maskedip|addr|address(?:es)?|dns|nameservers?|gateway|hosts?|proxy|ping|ssh|inet"
    r"|connect(?:s|ed|ing)?|connections? (?:to|from|closed|refused|reset))(?:\b|_)"
    r"|(?:\bserver(?: at| is|:)? |//|@)$",
    re.IGNORECASE,
)
_NETWORK_SUFFIX_PATTERN = re.compile(r":\d|/\d\d?\b| port\b| - - \[")
_SUBSCRIPT_PREFIX_PATTERN = re.compile(r"[\w)\]]\[[^\]]*$")
_SLICE_PATTERN = re.compile(r"\d+::\w*")  # data[2048::4]
_DNS_RESOLVERS = ("8.8.8.8", "8.8.4.4", "9.9.9.9", "1.1.1.1")  # far more often addresses than versions
# Nearly every version starts with three components up to this value, but only 1 public address in 500 does.
_MAX_VERSION_COMPONENT = 31

_WINDOW_BYTES = 6
_BLOCK_BYTES = 2048
_SPACE = ord(" ")
_PERIOD = ord(".")
_COLON = ord(":")
_AT_SIGN = ord("@")
_PERCENT_SIGN = ord("%")
_DIGIT_ZERO = ord("0")
_DIGIT_TWO = ord("2")
_DIGIT_THREE = ord("3")
_DIGIT_FOUR = ord("4")
_DIGIT_FIVE = ord("5")
_DIGIT_NINE = ord("9")


def mask_pii(texts: pa.Array, settings: MaskSettings) -> tuple[pa.Array, dict[str, int]]:
    """Return `texts` with placeholders for addresses, and the number of replacements by setting name."""
    counts = {"emails": 0, "ip_addresses": 0}
    if not (settings.emails or settings.ip_addresses):
        return texts, counts
    data, offsets = get_string_buffers(texts)
    size_changes = np.zeros(len(offsets), np.int64)
    chunks: list[bytes | memoryview] = []
    copied_end = 0  # the offset in `data` up to which `chunks` is complete
    row = 0
    text = b""
    text_start = 0
    line_end = 0  # relative to `text_start`, like `line_start`
    for offset in _find_candidate_offsets(data).tolist():
        if offset < text_start + line_end:
            continue
        if offset >= text_start + len(text):
            row = int(offsets.searchsorted(offset, "right")) - 1
            text_start = int(offsets[row])
            text = data[text_start : offsets[row + 1]].tobytes()
        line_start = text.rfind(b"\n", 0, offset - text_start) + 1
        line_end = text.find(b"\n", offset - text_start) + 1 or len(text)
        line = text[line_start:line_end]
        masked_line = _mask_line(line.decode(), settings, counts).encode()
        if masked_line != line:
            chunks += [data[copied_end : text_start + line_start].data, masked_line]
            copied_end = text_start + line_end
            size_changes[row + 1] += len(masked_line) - len(line)
    if not chunks:
        return texts, counts
    masked_data = pa.py_buffer(b"".join([*chunks, data[copied_end:].data]))
    masked_offsets = pa.py_buffer(offsets + size_changes.cumsum())
    masked_texts = pa.LargeStringArray.from_buffers(len(texts), masked_offsets, masked_data)
    if texts.null_count:
        masked_texts = pc.if_else(texts.is_valid(), masked_texts, None)
    return masked_texts.cast(texts.type), counts


@jit_kernel
def _find_candidate_offsets(data: np.ndarray) -> np.ndarray:
    """Return the offsets at which `_match_windows` matches. It runs on blocks, which stay in the L1 cache."""
    offsets = []
    is_match = np.empty(_BLOCK_BYTES, np.bool_)
    for start in range(0, len(data), _BLOCK_BYTES):
        block = data[start : start + _BLOCK_BYTES + _WINDOW_BYTES - 1]
        if _match_windows(block, is_match):
            for offset in range(len(block) - _WINDOW_BYTES + 1):
                if is_match[offset]:
                    offsets.append(start + offset)
    return np.array(offsets, np.int64)


@jit_kernel
def _match_windows(data: np.ndarray, is_match: np.ndarray) -> bool:
    """Fill `is_match` with whether the six bytes at each offset start like `x@x`, `x%40`, `.1.1` or `2a00:1`.

    Returns whether any do. The loop has no branches, so it compiles to SIMD instructions.
    """
    has_match = False
    for offset in range(len(data) - _WINDOW_BYTES + 1):
        byte_0 = data[offset]
        byte_1 = data[offset + 1]
        byte_2 = data[offset + 2]
        byte_3 = data[offset + 3]
        byte_4 = data[offset + 4]
        byte_5 = data[offset + 5]
        is_at_sign = (byte_1 == _AT_SIGN) & (byte_2 > _SPACE)
        is_encoded_at_sign = (byte_1 == _PERCENT_SIGN) & (byte_2 == _DIGIT_FOUR) & (byte_3 == _DIGIT_ZERO)
        is_encoded_percent_sign = (byte_1 == _PERCENT_SIGN) & (byte_2 == _DIGIT_TWO) & (byte_3 == _DIGIT_FIVE)
        is_encoded_twice = is_encoded_percent_sign & (byte_4 == _DIGIT_FOUR) & (byte_5 == _DIGIT_ZERO)
        is_email = (byte_0 > _SPACE) & (is_at_sign | is_encoded_at_sign | is_encoded_twice)
        ends_after_one_digit = (byte_2 == _PERIOD) & _is_digit(byte_3)
        ends_after_two_digits = _is_digit(byte_2) & (byte_3 == _PERIOD) & _is_digit(byte_4)
        ends_after_three_digits = _is_digit(byte_2) & (byte_4 == _PERIOD) & _is_digit(byte_5)
        octet_ends = ends_after_one_digit | ends_after_two_digits | ends_after_three_digits
        is_ipv4 = (byte_0 == _PERIOD) & _is_digit(byte_1) & octet_ends
        is_global_unicast = (byte_0 == _DIGIT_TWO) | (byte_0 == _DIGIT_THREE)
        is_ipv6 = is_global_unicast & (byte_4 == _COLON) & (byte_5 >= _DIGIT_ZERO)
        is_match[offset] = is_email | is_ipv4 | is_ipv6
        has_match |= is_match[offset]
    return has_match


@jit_kernel
def _is_digit(byte: np.uint8) -> np.bool_:
    return (byte >= _DIGIT_ZERO) & (byte <= _DIGIT_NINE)


def _mask_line(line: str, settings: MaskSettings, counts: dict[str, int]) -> str:
    """Return the masked line, and add its replacements to `counts`."""
    if settings.emails and ("@" in line or "%40" in line or "%2540" in line):
        line, email_count = _mask_emails(line)
        counts["emails"] += email_count
    if settings.ip_addresses and any(hint.search(line) for hint in _IP_ADDRESS_HINTS):
        line, ip_address_count = _mask_ip_addresses(line)
        counts["ip_addresses"] += ip_address_count
    return line


def _mask_emails(line: str) -> tuple[str, int]:
    """Return the masked line and the number of replacements.

    It scans backwards from each `@domain`, because a forward search for the local part takes quadratic time.
    """
    segments = []
    copied_end = 0
    scan_start = 0
    for match in _EMAIL_DOMAIN_PATTERN.finditer(line):
        scanned_text = line[scan_start : match.start()]
        local_part = scanned_text[len(scanned_text.rstrip(_LOCAL_PART_CHARACTERS)) :]
        local_part = _remove_escape(scanned_text[: len(scanned_text) - len(local_part)], local_part)
        local_part = local_part.rpartition("..")[2].lstrip(_LOCAL_PART_SYMBOLS)
        scan_start = match.start()
        start = match.start() - len(local_part)
        prefix = line[max(start - _PREFIX_LENGTH, 0) : start]
        suffix = line[match.end() : match.end() + _SUFFIX_LENGTH]
        if is_email_address(local_part, match["domain"], prefix, suffix):
            segments.append(line[copied_end:start])
            copied_end = match.end()
            scan_start = match.end()
    return EMAIL_PLACEHOLDER.join([*segments, line[copied_end:]]), len(segments)


def _remove_escape(preceding_text: str, local_part: str) -> str:
    """Return `local_part` without the rest of an escape sequence that starts in `preceding_text`."""
    backslash_count = len(preceding_text) - len(preceding_text.rstrip("\\"))
    escape = _ESCAPE_PATTERN.match(local_part) if backslash_count % 2 else None
    return local_part[escape.end() :] if escape else local_part


def _mask_ip_addresses(line: str) -> tuple[str, int]:
    """Return the masked line and the number of replacements."""
    segments = []
    copied_end = 0
    masked_prefix = ""
    for match in _IP_ADDRESS_PATTERN.finditer(line):
        if not _is_public_address(match[0]):
            continue
        # The prefix comes from the text as masked so far, which makes masking idempotent.
        unmasked_prefix = line[max(copied_end, match.start() - _PREFIX_LENGTH) : match.start()]
        prefix = (masked_prefix + unmasked_prefix)[-_PREFIX_LENGTH:]
        suffix = line[match.end() : match.end() + _SUFFIX_LENGTH]
        if match["ipv4"] and _is_version_number(match[0], prefix, suffix):
            continue
        if _SLICE_PATTERN.fullmatch(match[0]) and _SUBSCRIPT_PREFIX_PATTERN.search(prefix):
            continue
        segments.append(line[copied_end : match.start()])
        copied_end = match.end()
        masked_prefix = prefix + IP_ADDRESS_PLACEHOLDER
    return IP_ADDRESS_PLACEHOLDER.join([*segments, line[copied_end:]]), len(segments)


def _is_public_address(candidate: str) -> bool:
    try:
        address = ipaddress.ip_address(candidate)
    except ValueError:
        return False
    return address.is_global and not address.is_multicast


def _is_version_number(candidate: str, prefix: str, suffix: str) -> bool:
    """Return whether the four dotted numbers in `candidate` are a version or section number."""
    if _VERSION_PREFIX_PATTERN.search(prefix) or _VERSION_SUFFIX_PATTERN.match(suffix):
        return True
    if candidate in _DNS_RESOLVERS:
        return False
    if _NETWORK_PREFIX_PATTERN.search(prefix) or _NETWORK_SUFFIX_PATTERN.match(suffix):
        return False
    components = [int(component) for component in candidate.split(".")]
    if max(components[:3]) <= _MAX_VERSION_COMPONENT or components[1:3] == [0, 0]:  # Chrome/120.0.0.0
        return True
    # 1 random address in 100 has two single-digit components, and 1 in 4,000 has three.
    single_digit_count = sum(component <= 9 for component in components)
    if _COMPARISON_PATTERN.search(prefix):
        return components[0] <= _MAX_VERSION_COMPONENT or single_digit_count >= 2
    min_single_digit_count = 2 if _SOFTWARE_CONTEXT_PATTERN.search(prefix) else 3
    return components[0] <= _MAX_VERSION_COMPONENT and single_digit_count >= min_single_digit_count
