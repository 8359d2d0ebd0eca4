import pytest

from corpus.errors import CrawlmillError
from jobs.planning import recipe


def load_with_overrides(*assignments, name=None):
    return recipe.load_recipe(name, recipe.parse_overrides(assignments))


@pytest.mark.parametrize(
    ("assignment", "expected_error"),
    [
        ("dedup.treshold=0.9", "no setting dedup.treshold. The nearest is dedup.threshold"),
        ("dedupe.threshold=0.9", "The nearest is dedup.threshold"),
        ("extractor=fast", "The nearest is extract.extractor"),
        ("benchmarks.mine.feilds=a", "The nearest is benchmarks.mine.fields"),
        ("quality.rule=paretto", "the nearest is 'pareto'"),
        ("dedup.threshold=80", "dedup.threshold cannot be 80"),
        ("dedup.threshold=0,9", "dedup.threshold cannot be '0,9'"),
        ("dedup=0.9", "such as dedup.threshold"),
        ("languages=klingonese", "names no language"),
        ("quality.rule=top", "Set quality.fraction"),
        ("seed", "not KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_refused_with_its_remedy(assignment, expected_error):
    with pytest.raises(CrawlmillError, match=expected_error) as error:
        load_with_overrides(assignment)
    assert len(str(error.value).splitlines()) <= 2


@pytest.mark.parametrize("value", ['["en", "de"]', "[en,de]", "en, de", "DE,eng", '"de,en"'])
def test_a_list_means_the_same_whatever_the_shell_left_of_it(value):
    assert load_with_overrides(f"languages={value}").languages == ["de", "en"]


def test_a_bare_string_stays_a_string_even_if_it_looks_like_a_number():
    loaded = load_with_overrides(
        "input.text_column=2020", "quality.rule=off", "languages=[]", "spark.config.spark.driver.memory=2g"
    )
    assert (loaded.input.text_column, loaded.quality.rule, loaded.languages) == ("2020", "off", [])
    assert loaded.spark.config == {"spark.driver.memory": "2g"}


def test_a_choice_on_the_command_line_replaces_the_recipes_own(tmp_path):
    assert (
        load_with_overrides(name="gpt3").quality.references
        and not load_with_overrides("quality.model=mine", name="gpt3").quality.references
    )
    (tmp_path / "top.toml").write_text('[quality]\nrule = "top"\nfraction = 0.1\n')
    assert (
        load_with_overrides("quality.rule=pareto", name=str(tmp_path / "top.toml")).quality.fraction is None
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_reads_the_same_and_finds_files_beside_it(tmp_path, encoding):
    (tmp_path / "bad.txt").touch()
    (tmp_path / "mine.toml").write_bytes('seed = 3\r\n[block]\r\ndomains = ["bad.txt"]\r\n'.encode(encoding))
    loaded = load_with_overrides(name=str(tmp_path / "mine.toml"))
    assert (loaded.seed, loaded.block.domains) == (3, [str(tmp_path / "bad.txt")])


def test_a_missing_or_malformed_recipe_is_named(tmp_path):
    (tmp_path / "broken.toml").write_text("seed = \n")
    with pytest.raises(CrawlmillError, match=r"broken.toml is not valid TOML.*line 1"):
        load_with_overrides(name=str(tmp_path / "broken.toml"))
    with pytest.raises(CrawlmillError, match="fineweb or gpt3"):
        load_with_overrides(name="gpt-3")


def test_a_bundled_model_name_is_not_a_path(tmp_path):
    (tmp_path / "dclm").mkdir()
    (tmp_path / "mine.toml").write_text('quality.model = "dclm"\n')
    for name in ("dclm", str(tmp_path / "mine.toml")):
        loaded = load_with_overrides(name=name)
        assert loaded.quality.model == "dclm"
        assert "dclm" not in recipe.list_recipe_paths(loaded)
