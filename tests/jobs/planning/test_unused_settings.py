import pytest

from corpus.errors import CrawlmillError
from jobs.plan import create_plan
from jobs.planning.options import RunOptions
from jobs.planning.recipe import Recipe
from tests.support.runs import write_jsonl


@pytest.fixture
def plan_command(tmp_path, capsys):
    """Return a function that plans a command on a small input, and returns the warnings."""
    input_path = str(write_jsonl(tmp_path / "in.jsonl", ["text"]))

    def plan_and_get_warnings(settings, recipe=None, command="extract", is_curated=False):
        inputs = {"sources": [("books", input_path)]} if is_curated else {"inputs": [input_path]}
        create_plan(RunOptions(str(tmp_path / "out"), command, recipe=recipe, settings=settings, **inputs))
        return capsys.readouterr().err

    return plan_and_get_warnings


@pytest.mark.parametrize(
    ("key", "value", "other_settings"),
    [
        ("rules.gopher_quality.min_words", 5000, {}),
        ("rules.c4.min_sentences", 1, {"rules.use": ["fineweb"]}),
        ("rules.split_punctuation", True, {}),
        ("quality.training_documents", 50, {}),
        ("dedup.min_paragraph_length", 80, {}),
        ("quality.references", ["a.jsonl"], {"quality.rule": "off"}),
        ("decontaminate.copy_share", 0.9, {"decontaminate.cut_copies": False}),
        ("validation.max_documents", 5, {"validation.fraction": 0}),
    ],
)
def test_setting_that_cannot_take_effect_is_rejected(plan_command, key, value, other_settings):
    with pytest.raises(CrawlmillError, match=f"{key} is set but would have no effect"):
        plan_command({key: value} | other_settings)


def test_recipe_file_is_checked_unless_an_override_disables_its_setting(plan_command, tmp_path):
    (tmp_path / "recipe.toml").write_text("[rules.gopher_quality]\nmin_words = 5000\n")
    with pytest.raises(CrawlmillError, match=r"Add gopher_quality to rules\.use"):
        plan_command({}, str(tmp_path / "recipe.toml"))
    assert plan_command({"rules.use": ["gopher_quality"]}, "fineweb", "filter") == ""


def test_shared_recipe_and_explicit_defaults_are_accepted(plan_command):
    assert plan_command({}, "fineweb") == ""
    assert plan_command({}, "gpt3") == ""
    assert plan_command(Recipe().model_dump()) == ""


def test_setting_that_the_command_or_its_inputs_do_not_use_gets_a_warning(plan_command):
    assert "`extract` does not use dedup.threshold" in plan_command({"dedup.threshold": 0.9})
    assert "exempt from rules.use" in plan_command({}, "fineweb", "filter", is_curated=True)


def test_annotation_and_selection_settings_are_never_ignored_silently(plan_command):
    settings = {"rules.annotate": ["c4"], "rules.c4.min_sentences": 1, "quality.rule": "off"}
    assert plan_command(settings, command="filter") == ""
    warnings = plan_command({"where": "true", "dropped.include_text": True})
    assert "`extract` does not use where, dropped.include_text" in warnings
    assert "exempt from where" in plan_command({"where": "quality > 0"}, command="filter", is_curated=True)
    assert plan_command({"where": "source = 'books'"}, command="filter", is_curated=True) == ""
