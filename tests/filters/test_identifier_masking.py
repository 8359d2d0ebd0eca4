"""A masked id has no address, and still joins the tables that the original id joined."""

import re

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from filters.id_hashes import build_masked_id_pattern
from filters.identifier_masking import IdentifierMasker, mask_ids
from filters.settings import MaskSettings

ID_PARTS = [
    "ann@mail.org",
    "bob%40mail.org",
    "151.101.65.140",
    "2a00:1450:4001::200e",
    "/",
    "?to=",
    " ",
    "#3",
    "x",
]
IDS = st.lists(st.sampled_from(ID_PARTS), max_size=5).map("".join)


def mask_values(ids, **settings):
    return mask_ids(pa.array(ids, pa.string()), MaskSettings(**settings)).to_pylist()


@pytest.mark.parametrize(
    ("row_id", "expected"),
    [
        (
            "https://example.org/leave?to=ann%40mail.org",
            "https://example.org/leave?to=[MaskedEmail]#masked-H",
        ),
        ("<1234.5678@mail.org>", "<[MaskedEmail]>#masked-H"),
        ("151.101.65.140#0#12", "[MaskedIP]#masked-H#0#12"),
    ],
)
def test_an_address_is_replaced_and_the_hash_precedes_the_segment_suffix(row_id, expected):
    assert re.sub(r"(?<=#masked-)[0-9a-f]{16}", "H", mask_values([row_id])[0]) == expected


def test_other_ids_are_unchanged():
    ids = [
        "<urn:uuid:2a001450-4001-4200-8000-000000000000>",
        "a.jsonl:3#0",
        "10.1016/j.x.2019.01.003",
        "",
        None,
    ]
    assert mask_values(ids) == ids
    assert mask_values(["ann@mail.org"], emails=False) == ["ann@mail.org"]


@given(st.lists(IDS, unique=True, max_size=8))
def test_masking_is_injective_and_idempotent_and_commutes_with_cutting(ids):
    masked_ids = mask_values(ids)
    assert len(set(masked_ids)) == len(ids)
    assert mask_values(masked_ids) == masked_ids
    assert mask_values(mask_values(ids, ip_addresses=False)) == masked_ids
    assert mask_values([f"{row_id}#7" for row_id in ids]) == [f"{row_id}#7" for row_id in masked_ids]


def test_the_pattern_of_an_id_matches_only_it_and_its_segments():
    masked_ids = mask_values(["ann@mail.org", "ann@mail.org#1", "ann@mail.org#12", "bob@mail.org"])

    def match_ids(row_id):
        return [bool(re.search(build_masked_id_pattern(row_id), masked_id)) for masked_id in masked_ids]

    assert match_ids("ann@mail.org") == [True, True, True, False]
    assert match_ids("ann@mail.org#1") == [False, True, False, False]


def test_ids_that_documents_keep_are_masked_only_in_evidence():
    row = {"id": "ann@mail.org", "url": "https://example.org/ann@mail.org"}
    masker = IdentifierMasker(MaskSettings(), masks_ids=False)
    [masked_row] = masker.mask_columns(pa.RecordBatch.from_pylist([row])).to_pylist()
    assert masked_row["id"] == row["id"]
    assert "mail.org" not in masked_row["url"]
    expected = {"id": mask_values([row["id"]])[0], "url": masked_row["url"]}
    assert masker.mask_evidence(pa.array([[row], [], [row]])[1:]).to_pylist() == [[], [expected]]
