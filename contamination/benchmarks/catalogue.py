"""The known benchmarks, declared in catalogue.toml."""

import functools
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field
from importlib import resources

from pydantic import ConfigDict, TypeAdapter, with_config

SUBJECT = "{subject}"  # the placeholder in the task name of a benchmark with one task per subject
NON_INHERITED_KEYS = ("task", "task_variants", "aliases", "fingerprint")


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True, slots=True)
class FieldLayout:
    """The field paths of one distribution of a benchmark.

    `a.b` is a nested field, `a.0` a list item, and `a+b` the concatenation of two fields.
    """

    passage: str = ""
    question: str = ""
    answer: str = ""
    other_answers: tuple[str, ...] = ()  # optional fields with further accepted answers
    options: tuple[str, ...] = ()  # optional fields with options; those that are not answers are wrong
    choices: tuple[str, ...] = ()  # one list field, or one field per choice
    answer_key: str = ""  # identifies the correct choice by its label, a letter or a number
    labels: str = ""  # the list of the choices' labels
    first_index: int = 0  # the number that `answer_key` gives to the first choice
    task: str = ""  # set if this distribution is a different task in lm-evaluation-harness

    @property
    def text_paths(self) -> tuple[str, ...]:
        """The paths of the passage, question and answer, where the layout has them."""
        return tuple(path for path in (self.passage, self.question, self.answer) if path)

    @property
    def field_names(self) -> tuple[str, ...]:
        """One display name for each element of `Example.fields`."""
        if not self.choices:
            return self.text_paths
        correct_choice = f"{'/'.join(self.choices)}[{self.answer_key}]"
        return (*self.text_paths, correct_choice)


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True, slots=True)
class BenchmarkSpec:
    """One catalogue entry."""

    name: str
    task: str  # the task name in lm-evaluation-harness; defaults to `name`
    layouts: tuple[FieldLayout, ...]
    task_variants: tuple[str, ...] = ()  # other tasks that score the same documents in the same order
    aliases: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    repo: str = ""  # the Hub data set; without it or `url`, the user must provide a copy
    file_name: str = ""  # the split's file in `repo`, if its name does not contain the split's
    url: str = ""  # the authors' file, with the placeholders {revision} and {config}
    revision: str = ""  # the default commit for `url`
    fingerprint: str = ""  # harness_tasks.compute_fingerprint of the whole split, to recognize a copy
    allow_custom: bool = False  # a copy in none of `layouts` is a custom benchmark with the same name
    is_gated: bool = False  # its terms forbid publishing the examples
    config: str = ""
    split: str = ""
    n: int | None = None  # set where the paper fixes the n-gram size
    flatten: str = ""  # a key of flattening.FLATTENERS
    preprocess: str = ""  # a key of layouts.PREPROCESSORS
    markup_pattern: str = ""  # matches prompt words and markup that a web copy would not contain
    tokenized: bool = False  # clitics are split off, as in "did n't" and "Ann 's"
    header: tuple[str, ...] = ()  # the column names of CSV files without a header row
    answer_file_suffix: str = ""  # replaces `.jsonl` to name a file with one answer key per line
    subjects: tuple[str, ...] = ()  # each is a task and may have a separate file
    subject_field: str = "subject"
    subject_names: dict[str, str] = field(default_factory=dict)  # the data's names, where `subjects` differs

    @property
    def task_templates(self) -> tuple[str, ...]:
        return (self.task, *self.task_variants)

    def list_tasks(self, template: str) -> list[str]:
        """Return the exact task names for one of `task_templates`."""
        if SUBJECT not in template:
            return [template]
        return [template.replace(SUBJECT, subject) for subject in self.subjects]

    def find_task_template(self, tasks: Collection[str]) -> str | None:
        """Return the one of `task_templates` that covers all of `tasks`, or None."""
        matches = (template for template in self.task_templates if {*tasks} <= {*self.list_tasks(template)})
        return next(matches, None)


@functools.cache
def load_catalogue() -> dict[str, BenchmarkSpec]:
    """Return the catalogue by benchmark name.

    An entry with `extends` inherits the keys of the earlier entry that it names, except NON_INHERITED_KEYS.
    """
    source = resources.files("contamination.benchmarks").joinpath("catalogue.toml").read_text("utf-8")
    tables = tomllib.loads(source)
    for name, table in tables.items():
        base_table = tables[table.pop("extends")] if "extends" in table else {}
        inherited = {key: value for key, value in base_table.items() if key not in NON_INHERITED_KEYS}
        tables[name] = inherited | {"name": name, "task": name} | table
    return TypeAdapter(dict[str, BenchmarkSpec]).validate_python(tables)


def normalize_name(name: str) -> str:
    """Return the canonical form of a benchmark name: `arc_easy` for `ARC-Easy`."""
    return name.casefold().replace("-", "_")


def find_spec(name: str) -> BenchmarkSpec | None:
    """Return the entry with this name or alias, or None."""
    specs = load_catalogue().values()
    return next((spec for spec in specs if normalize_name(name) in (spec.name, *spec.aliases)), None)


def list_group_members(group: str) -> list[str]:
    """Return the names of the benchmarks in `group`, or an empty list if it is not a group."""
    specs = load_catalogue().values()
    return [spec.name for spec in specs if normalize_name(group) in spec.groups]
