import pytest

from contamination.scores.metrics import parse_score


@pytest.mark.parametrize(
    ("prediction", "answers", "exact", "f1"),
    [
        ("The red fox.", ["a fox", "dog"], 0, 200 / 3),
        ("The fox.", ["a fox", "dog"], 100, 100),
        ("", ["a fox"], 0, 0),
        ("", [], 100, 100),
        ("fox", [], 0, 0),
    ],
)
def test_squad_is_scored_from_the_logged_prediction(prediction, answers, exact, f1):
    logged_value = [{"prediction_text": prediction}, {"answers": {"text": answers}}]
    assert parse_score("exact", logged_value) == (exact, 1)
    assert parse_score("f1", logged_value) == pytest.approx((f1, 1))
