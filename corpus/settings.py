"""The base class of every settings model."""

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Immutable, and rejects unknown keys. Each field's docstring becomes its entry in docs/settings.md."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)
