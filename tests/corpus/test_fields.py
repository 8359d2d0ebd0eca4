import pytest

from corpus.fields import MISSING, get_nested_value

RECORD = {
    "Meta": {"score": 1, "empty": None},
    "model.v2": {"score": 2},
    "label": 3,
    "LABEL": 4,
    "choices": [{"text": "a"}, {"other": 0}, {"text": "b"}],
}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("meta.SCORE", 1),
        ("model.v2.score", 2),
        ("LABEL", 4),
        ("choices.text", ["a", "b"]),
        ("choices.-1.text", "b"),
        ("choices.3", None),
        ("meta.empty.score", None),
        ("meta.absent", MISSING),
        ("choices.absent", MISSING),
    ],
)
def test_a_dotted_path_selects_a_nested_value(path, expected):
    assert get_nested_value(RECORD, path) == expected
