"""No address remains in `metadata` after masking, and a structured record can still be restored."""

import pyarrow as pa
import pytest

from corpus.json_values import serialize_json
from corpus.readers.record_text import pop_text
from corpus.structured_records import restore_record
from filters.metadata_masking import mask_metadata
from filters.settings import MaskSettings


def build_chat(email, first_host, second_host):
    return {
        "messages": [
            {"role": "user", "name": email, "content": "Are the hosts up?"},
            {"role": "tool", "content": {first_host: "up", second_host: "down", "count": 1 << 70}},
        ],
        "tools": [{"function": {"name": "ping", "description": f"Reports to\n{email}."}}],
    }


def test_names_tool_definitions_and_keys_are_masked():
    record = build_chat("ann.lee@mail.org", "93.184.216.34", "93.184.216.35")
    text = pop_text(record, "messages")
    other_rows = [None, '{"time": "2025-01-02T03:04:05", "version": "1.2.3.4"}']
    metadata = pa.array([*other_rows, serialize_json(record).decode()])
    *other_results, masked_metadata = mask_metadata(metadata, MaskSettings()).to_pylist()
    fields, other_fields = restore_record(text, masked_metadata)
    assert fields | other_fields == build_chat("[MaskedEmail]", "[MaskedIP]", "[MaskedIP] 2")
    assert other_results == other_rows
    assert mask_metadata(metadata, MaskSettings(emails=False, ip_addresses=False)).equals(metadata)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("ann.lee@mail.org", "[MaskedEmail]"),
        ("ann.lee%40mail.org", "[MaskedEmail]"),
        ("93.184.216.34", "[MaskedIP]"),
        ("2606:4700::1111", "[MaskedIP]"),
        ("2606:4700:10:0:0:0:6814:55", "[MaskedIP]"),
    ],
)
def test_the_fields_of_a_plain_document_are_masked(address, expected):
    metadata = pa.array([serialize_json({"authors": [address], "count": 1 << 70}).decode()])
    masked = mask_metadata(metadata, MaskSettings())[0].as_py()
    assert masked == serialize_json({"authors": [expected], "count": 1 << 70}).decode()
