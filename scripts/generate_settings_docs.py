"""Print docs/settings.md, from the settings models and their docstrings."""

import json
import typing
from collections.abc import Iterator

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from jobs.planning.recipe import Recipe

INTRODUCTION = """# Settings

<!-- Written by `make docs` from the settings models. Edit those. -->

Give settings in a TOML file with `--recipe FILE`, or one at a time with `--set KEY=VALUE`, which takes
precedence. A list needs no quotes or brackets, as in `--set languages=en,de`. Without `--recipe`, the
defaults below apply. These recipes are bundled:

| Recipe | Differences from the defaults |
|---|---|
| `gpt3` | Keeps every language, trains the classifier on public corpora, and removes GPT-3's benchmarks |
| `fineweb` | Applies [FineWeb's rule filters](filters.md#rule-filters) instead of the classifier |
| `dclm` | Follows [the steps of DCLM-baseline](classifier.md#the-bundled-models) |

A recipe file looks like this:

```toml
languages = ["en"]

[quality]
rule = "top"
fraction = 0.1

[benchmarks.mine]
path = "questions.csv"
fields = ["question", "answer"]
```

A relative path in a recipe is resolved against the recipe's directory or the working directory, whichever
contains the file. If both do, the run fails and asks for an absolute path. A glob that matches in both uses
the recipe's directory. "The paper" is the GPT-3 paper, and [The method](method.md) lists every difference
from it."""


def render_settings_page() -> str:
    return "\n\n".join([INTRODUCTION, *_render_sections(Recipe, "")]) + "\n"


def _render_sections(model: type[BaseModel], key_prefix: str) -> Iterator[str]:
    """Yield a heading and a table for the scalar fields of `model`, then those of its nested models."""
    rows = []
    nested_models: dict[str, type[BaseModel]] = {}
    for name, field in model.model_fields.items():
        key = key_prefix + name
        is_mapping = typing.get_origin(field.annotation) is dict
        value_type = typing.get_args(field.annotation)[1] if is_mapping else field.annotation
        if isinstance(value_type, type) and issubclass(value_type, BaseModel):
            nested_models[f"{key}.NAME." if is_mapping else f"{key}."] = value_type
        else:
            rows.append(_render_row(key, field))
    yield f"## [{key_prefix.removesuffix('.')}]" if key_prefix else "## Top level"
    yield "\n".join(["| Setting | Default | Meaning |", "|---|---|---|", *rows])
    for nested_prefix, nested_model in nested_models.items():
        yield from _render_sections(nested_model, nested_prefix)


def _render_row(key: str, field: FieldInfo) -> str:
    default = field.get_default(call_default_factory=True)
    default_text = "none" if default is None else f"`{json.dumps(default)}`"
    description = " ".join((field.description or "").split())
    cells = [cell.replace("|", r"\|") for cell in (f"`{key}`", default_text, description)]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    print(render_settings_page(), end="")
