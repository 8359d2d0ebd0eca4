from pathlib import Path

from tests.support.doc_commands import run_section
from tests.support.runs import read_rows

GUIDE = Path(__file__).parents[3] / "docs/ablations.md"


def test_the_guides_variant_is_forecast_compared_and_sampled(spark, tmp_path):
    _, forecast, _, diff, sample = run_section(GUIDE, "Try a variant", tmp_path)
    actions = [line.split()[:2] for line in forecast.splitlines()]
    assert ["extract", "reuse"] in actions
    assert ["filter", "run"] in actions
    assert "scores 2 of 2, filter 0 of 2" in forecast
    assert ["quality.rule", "pareto", "top"] in map(str.split, diff.splitlines())
    kept_a, kept_b = (
        {row["origin"] for row in read_rows(tmp_path / name, "shards/*")} for name in ("base", "top50")
    )
    assert f"A kept {len(kept_a)} documents, and B kept {len(kept_b)}." in diff
    assert sample.count("reason: quality\n") == 3
    assert "\n  | " in sample
