import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dedup import resolution

DOCUMENTS = range(13)  # a lower number ranks higher
PAIRS = st.tuples(st.sampled_from(DOCUMENTS), st.sampled_from(DOCUMENTS)).filter(
    lambda pair: pair[0] > pair[1]
)


@given(st.sets(PAIRS, max_size=30))
def test_resolution_equals_a_greedy_pass_in_rank_order(pairs):
    kept = set()
    expected = {}
    for document in DOCUMENTS:
        if kept_representatives := [other for other in kept if (document, other) in pairs]:
            expected[document] = max(kept_representatives)
        else:
            kept.add(document)

    duplicates, representatives = np.array(sorted(pairs), np.int64).reshape(-1, 2).T
    similarities = representatives / 100
    statuses = resolution.resolve_duplicates(
        duplicates, representatives, np.full(len(pairs), resolution.KEPT)
    )
    selected = resolution.select_removal_pairs(duplicates, representatives, similarities, statuses)
    assert (
        dict(zip(duplicates[selected].tolist(), representatives[selected].tolist(), strict=True)) == expected
    )
