"""The quality models that ship with crawlmill. Each has a model card beside its file."""

from pathlib import Path

MODEL_DIRECTORY = Path(__file__).with_name("models")
DEFAULT_MODEL_NAME = "webtext"
BUNDLED_MODEL_PATHS = {path.stem: path for path in sorted(MODEL_DIRECTORY.glob("*.model"))}


def resolve_model_path(model: str | None) -> str:
    """Return the path or URL that quality.model names. A bundled name takes precedence over a file."""
    name = model or DEFAULT_MODEL_NAME
    return str(BUNDLED_MODEL_PATHS.get(name, name))


def is_bundled_model(model: str | None) -> bool:
    """Return whether quality.model selects a bundled model, by name or by default."""
    return model is None or model in BUNDLED_MODEL_PATHS
