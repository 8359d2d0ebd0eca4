"""What stages read while they are prepared, before Spark starts."""

import dataclasses
import functools
from collections.abc import Collection
from typing import TYPE_CHECKING

from corpus.artifacts import Artifact, ArtifactStore
from corpus.attributes import AttributeTypes, merge_attribute_types
from corpus.manifest import RunManifest
from corpus.manifest_reader import read_manifest
from jobs.planning.inputs import InputListing, get_run_directory, list_run_inputs
from jobs.planning.options import RunOptions
from jobs.planning.recipe import Recipe

if TYPE_CHECKING:  # it imports Numba
    from filters.identifier_masking import IdentifierMasker


@dataclasses.dataclass(frozen=True)
class PlanningContext:
    options: RunOptions
    recipe: Recipe
    output_directory: str
    stage_names: Collection[str]  # those that the command runs; inputs are read even without `extract`
    artifacts: ArtifactStore
    recipe_directory: str = "."  # where the modules of `steps` are searched for first

    @property
    def filters_pages(self) -> bool:
        """Whether the command applies `languages` and the block lists. The others keep every page."""
        return "extract" in self.stage_names or "filter" in self.stage_names

    @property
    def identifier_masker(self) -> IdentifierMasker:
        from filters.identifier_masking import IdentifierMasker

        writes_documents = {"tokenize", "overlap"}.isdisjoint(self.stage_names)
        return IdentifierMasker(self.recipe.mask, masks_ids=not writes_documents)

    @functools.cached_property
    def inputs(self) -> InputListing:
        return list_run_inputs(self.options, self.recipe, self.output_directory)

    @functools.cached_property
    def input_manifests(self) -> dict[str, RunManifest]:
        """The manifests of the earlier outputs among the inputs, by directory."""
        directories = {get_run_directory(source_file.file) for source_file in self.inputs.files} - {""}
        manifests = {directory: read_manifest(directory) for directory in sorted(directories)}
        return {key: manifest for key, manifest in manifests.items() if isinstance(manifest, RunManifest)}

    @property
    def attribute_types(self) -> AttributeTypes:
        """The attributes that the inputs already have."""
        return merge_attribute_types(manifest.attributes for manifest in self.input_manifests.values())

    @functools.cached_property
    def compiled_lists(self) -> bytes:
        from filters.blocklist import compile_blocklist

        return compile_blocklist(self.recipe.block)

    @functools.cached_property
    def blocklist(self) -> Artifact:
        """The compiled lists of the `block` settings, which both extraction and filtering apply."""
        return self.artifacts.add_bytes(self.compiled_lists)

    @property
    def takedown_list(self) -> Artifact | None:
        """`blocklist` if it has a domain or URL list, whose documents must not be quoted or hashed."""
        return self.blocklist if self.recipe.block.domains or self.recipe.block.urls else None
