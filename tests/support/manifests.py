"""Valid manifests for tests that do not execute a whole run."""

import json
from pathlib import Path

STORED_MANIFEST = Path(__file__).parents[1] / "fixtures/format-1/run/manifest.json"


def create_manifest_json(**overrides):
    """Return the JSON object of the stored run's manifest, with top-level keys replaced by `overrides`."""
    return json.loads(STORED_MANIFEST.read_text()) | overrides


def write_manifest(directory, **overrides):
    Path(directory, "manifest.json").write_text(json.dumps(create_manifest_json(**overrides)))
