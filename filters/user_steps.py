"""User steps: functions from a batch of documents to scores, attributes, drop reasons or new text."""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.attributes import (
    ATTRIBUTES_COLUMN,
    decode_attributes,
    encode_attributes,
    find_attribute_type,
    set_attributes,
)
from corpus.errors import CrawlmillError
from corpus.io import filesystem
from filters.annotations import ANNOTATIONS, AnnotatingFilter
from filters.base import FilterContext, FilterResult, build_reasons
from filters.quality_filter import uses_classifier
from filters.settings import MaskSettings
from filters.step_reads import ReadTrace
from filters.user_callables import CALLABLE_PREFIX, create_callable_module, get_callable_name
from filters.user_modules import ModuleEnvironment, format_error_message, get_environment
from filters.user_sources import UserModule, find_user_module

_RESULT_TYPES = {"quality": pa.float64(), "reason": pa.string(), "text": pa.string()}
_EXPECTED_ITEMS = {"quality": "numbers", "reason": "strings", "text": "strings"}
_RESULT_HINT = 'Return a dict of "quality", "reason", "text" or attribute names, with one value per document.'
_ATTRIBUTE_NAME_PATTERN = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,63}")  # it needs no quotes in SQL
# These keys suggest that the step means to replace a column, which an attribute would not do.
_RESERVED_NAMES = {*schema.SHARDS.names, ATTRIBUTES_COLUMN, "reason", "reasons", "texts"}
_REASON_PATTERN = r"^[\pL\pN_][\pL\pN_ .:/-]{0,63}$"  # reasons are grouped by name and printed in terminals


@dataclasses.dataclass(frozen=True)
class UserStep(AnnotatingFilter):
    """Calls one function of the `steps` setting, and validates its result."""

    drop_reasons: ClassVar[Mapping[str, str]] = {"empty": "It is empty."}  # plus those that it returns

    reads_only_text: ClassVar[bool] = False

    module: UserModule
    function_name: str
    allow_scores: bool = True  # False if the classifier would overwrite them
    data_version: str = ""  # stays the same from run to run while the data that the step reads does
    trace_prefix: str | None = None  # of the URLs to which tasks write their ReadTrace
    _saved_urls: set[str] = dataclasses.field(default_factory=set, init=False, compare=False)

    def get_cache_key(self) -> tuple[object, bool]:
        return self.get_annotator(), self.allow_scores

    @property
    def name(self) -> str:
        return f"{self.module.name}:{self.function_name}"

    @classmethod
    def create_filters(cls, context: FilterContext) -> list[UserStep]:
        allow_scores = not uses_classifier(context.settings.quality)
        return [
            create_callable_step(context.step_functions[name], allow_scores)
            if name in context.step_functions
            else load_user_step(name, context.recipe_directory, allow_scores)
            for name in context.settings.steps
        ]

    def get_annotator(self) -> object:
        return self.module, self.function_name, self.data_version

    def annotate_batch(self, documents: pa.RecordBatch) -> pa.RecordBatch:
        columns = self._call_function(documents)
        attributes = {key: columns.pop(key) for key in list(columns) if key not in _RESULT_TYPES}
        reasons = columns.pop("reason", pa.nulls(len(documents), pa.string()))
        self._check_reasons(reasons)
        for key, values in columns.items():
            columns[key] = self._fill_dropped_rows(key, values, reasons, documents)
        if "text" in columns:
            texts = columns["text"]
            is_blank = pc.equal(pc.utf8_trim_whitespace(texts), "")
            reasons = pc.coalesce(reasons, build_reasons(is_blank, "empty"))
            columns["text"] = pc.if_else(pc.equal(texts, documents["text"]), None, texts)
        encoded = encode_attributes(attributes, len(documents))
        return schema.build_batch(ANNOTATIONS, len(documents), **columns, reason=reasons, attributes=encoded)

    def apply_annotations(self, documents: pa.RecordBatch, annotations: pa.RecordBatch) -> FilterResult:
        columns = {
            key: pc.coalesce(annotations[key], documents[key])
            for key in ("quality", "text")
            if annotations[key].null_count < len(annotations)
        }
        changes_scores = "quality" in columns and not columns["quality"].equals(documents["quality"])
        if changes_scores and not self.allow_scores:
            raise CrawlmillError(
                f"The step {self.name} returns scores, and the classifier would overwrite them.\n"
                "To filter by the step's scores, set quality.column=quality."
            )
        documents = set_attributes(documents, decode_attributes(annotations[ATTRIBUTES_COLUMN]))
        return FilterResult(schema.replace_columns(documents, **columns), annotations["reason"])

    def load_function(self, environment: ModuleEnvironment) -> Callable[[pa.RecordBatch], Any]:
        """Return the user's function. Its module is executed once per process."""
        try:
            module = environment.import_module()
        except (Exception, SystemExit) as error:
            raise self._wrap_error(error, "while loading") from error
        function = getattr(module, self.function_name, None)
        if not callable(function):
            raise CrawlmillError(
                f"{self.module.path} has no function {self.function_name}.\n"
                f"Name one as {self.module.name}:FUNCTION."
            )
        return function

    def list_declared_files(self) -> list[str] | None:
        """Return the paths in the function's attribute `data_files`, or None if it has no such attribute."""
        paths = getattr(
            self.load_function(get_environment(self.module, reads_files=True)), "data_files", None
        )
        if paths is None:
            return None
        if not isinstance(paths, list | tuple) or not all(
            isinstance(path, str | os.PathLike) for path in paths
        ):
            raise CrawlmillError(
                f"data_files of the step {self.name} is {paths!r}.\nSet it to a list of paths or URLs."
            )
        return list(map(os.fspath, paths))

    def _call_function(self, documents: pa.RecordBatch) -> dict[str, pa.Array]:
        """Return the function's result, as columns of _RESULT_TYPES and as attributes."""
        environment = get_environment(self.module, data_version=self.data_version)
        with environment.trace.record_reads():
            function = self.load_function(environment)
        try:
            with environment.activate_imports(), environment.trace.record_reads():
                result = function(documents)
        except (Exception, SystemExit) as error:
            raise self._wrap_error(error, f"on the batch that starts at {documents['origin'][0]}") from error
        self._save_trace(environment.trace)
        if isinstance(result, pa.RecordBatch | pa.Table):
            result = dict(zip(result.column_names, result.columns, strict=True))
        if not isinstance(result, Mapping):
            raise CrawlmillError(f"The step {self.name} returned {type(result).__name__}.\n{_RESULT_HINT}")
        if not result:
            raise CrawlmillError(f"The step {self.name} returned no keys.\n{_RESULT_HINT}")
        if invalid_keys := [key for key in result if not _is_valid_key(key)]:
            raise CrawlmillError(
                f"The step {self.name} returned the keys {invalid_keys}, which cannot name attributes.\n"
                "Use up to 64 ASCII letters, digits and underscores. Avoid a leading digit and column names."
            )
        return {key: self._convert_column(key, values, len(documents)) for key, values in result.items()}

    def _save_trace(self, trace: ReadTrace) -> None:
        """Write `trace`, before any result that depends on it is stored."""
        if self.trace_prefix is None:
            return
        data = json.dumps(dataclasses.asdict(trace), sort_keys=True).encode()
        url = f"{self.trace_prefix}{hashlib.sha256(data).hexdigest()[:24]}.json"
        if url not in self._saved_urls and not filesystem.path_exists(url):
            filesystem.write_bytes(url, data)
        self._saved_urls.add(url)

    def _convert_column(self, key: str, values: Any, row_count: int) -> pa.Array:
        expected_items = _EXPECTED_ITEMS.get(key, "booleans, numbers, strings or lists of one of those")
        requirement = f'The step {self.name} must return a list or array of {expected_items} as "{key}"'
        if isinstance(values, str | bytes | Mapping | set):
            raise CrawlmillError(f"{requirement}, not one {type(values).__name__}.")
        try:
            column = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
            if not isinstance(column, pa.Array):
                column = pa.array(column, from_pandas=not isinstance(column, list | tuple | np.ndarray))
        except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
            raise CrawlmillError(f"{requirement}: {format_error_message(error)}") from error
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        stored_type = find_attribute_type(column.type)
        if key == "quality":
            has_expected_type = stored_type in (pa.float64(), pa.int64())
        else:
            has_expected_type = (
                stored_type == pa.string() if key in _RESULT_TYPES else stored_type is not None
            )
        if not has_expected_type and column.null_count < len(column):
            raise CrawlmillError(f"{requirement}, not of {column.type}.")
        if len(column) != row_count:
            raise CrawlmillError(
                f'The step {self.name} returned {len(column):,} values of "{key}" for {row_count:,} '
                'documents.\nReturn one per document, in order. To drop a document, return a "reason" for it.'
            )
        if key in _RESULT_TYPES:
            return column.cast(_RESULT_TYPES[key], safe=False)
        try:
            return column if stored_type is None else column.cast(stored_type)
        except pa.ArrowInvalid as error:  # an unsigned integer exceeds int64
            raise CrawlmillError(f"{requirement}: {format_error_message(error)}") from error

    def _check_reasons(self, reasons: pa.Array) -> None:
        invalid_reasons = reasons.filter(pc.invert(pc.match_substring_regex(reasons, _REASON_PATTERN)))
        if len(invalid_reasons):
            raise CrawlmillError(
                f"The step {self.name} returned the reason {invalid_reasons[0].as_py()[:80]!r}.\n"
                'Return a short name such as "spam" to drop a document, and None to keep it.'
            )
        if reasons.null_count == len(reasons):
            return
        from filters.pii import mask_pii  # imports Numba

        # Reasons are published unmasked, also in the manifest. _REASON_PATTERN excludes e-mail addresses.
        names = reasons.unique()
        names_with_addresses = names.filter(pc.not_equal(mask_pii(names, MaskSettings())[0], names))
        if len(names_with_addresses):
            raise CrawlmillError(
                f"The step {self.name} returned the reason {names_with_addresses[0].as_py()!r}, which has "
                'an IP address.\nReturn a name such as "spam", and the address as an attribute.'
            )

    def _fill_dropped_rows(
        self, key: str, values: pa.Array, reasons: pa.Array, documents: pa.RecordBatch
    ) -> pa.Array:
        """Return `values` with the input's value where one is missing, which only a dropped row may be."""
        is_missing = pc.invert(pc.is_finite(values)).fill_null(True) if key == "quality" else values.is_null()
        invalid_origins = documents["origin"].filter(pc.and_(is_missing, reasons.is_null()))
        if len(invalid_origins):
            raise CrawlmillError(
                f'The step {self.name} returned no valid "{key}" for {invalid_origins[0]}.\n'
                'Return one for every document, or drop the document with a "reason".'
            )
        return pc.if_else(is_missing, documents[key], values)

    def _wrap_error(self, error: BaseException, context: str) -> CrawlmillError:
        """Return a two-line error for an exception that the user's code raised."""
        remedy = "Install it on every machine" if isinstance(error, ImportError) else "Fix the error"
        return CrawlmillError(
            f"The step {self.name} failed {context}: {type(error).__name__}: {format_error_message(error)}\n"
            f"{remedy} ({self.module.format_error_location(error)}), then rerun the command."
        )


def _is_valid_key(key: object) -> bool:
    if not isinstance(key, str) or not _ATTRIBUTE_NAME_PATTERN.fullmatch(key):
        return False
    return key in _RESULT_TYPES or key.lower() not in _RESERVED_NAMES


def create_callable_step(function: Callable[..., object], allow_scores: bool = True) -> UserStep:
    """Return a step that calls a copy of `function` as it is now."""
    return UserStep(create_callable_module(function), get_callable_name(function), allow_scores)


def load_user_step(
    name: str, directory: str | os.PathLike[str] | None = None, allow_scores: bool = True
) -> UserStep:
    """Return the step `module:function`, after checking that it loads.

    The module is searched for in `directory`, then the working directory, then the installed packages.
    """
    if name.startswith(CALLABLE_PREFIX):
        raise CrawlmillError(f"The step {name} was a Python object.\nPass it to api.run again, in `steps`.")
    module_name, _, function_name = name.partition(":")
    is_module_name = re.fullmatch(r"[\w-]+(\.\w+)*", module_name) and not module_name.endswith(".py")
    if not (is_module_name and function_name.isidentifier()):
        raise CrawlmillError(
            f"The step {name!r} is not module:function.\nFor clean() in my_steps.py, write my_steps:clean."
        )
    directories = [os.path.abspath(path) for path in (directory, ".") if path is not None]
    module = find_user_module(module_name, directories)
    if module is None:
        raise CrawlmillError(
            f"The step {name} needs the module {module_name}, which is not installed or in "
            f"{' or '.join(dict.fromkeys(directories))}.\nPut {module_name.replace('.', '/')}.py there."
        )
    step = UserStep(module, function_name, allow_scores)
    environment = get_environment(module, reads_files=True)
    step.load_function(environment)
    return dataclasses.replace(step, module=environment.add_dynamic_imports())
