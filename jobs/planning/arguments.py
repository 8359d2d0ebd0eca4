"""Validates the arguments of the Python API against their annotations.

pydantic's `validate_call` would import PySpark to resolve them, and raises its own exception types.
"""

import annotationlib
import functools
import inspect
from collections.abc import Callable, Iterator, Set, ValuesView
from typing import Any, Protocol, runtime_checkable

from pydantic import ConfigDict, TypeAdapter, ValidationError

from corpus.errors import CrawlmillError, find_closest_names

_TYPE_DESCRIPTIONS = {
    "Location": "a path",
    "str | os.PathLike[str]": "a path",
    "Locations": "a path or a list of paths",
    "Inputs": "a path, a Spark DataFrame, or a list of them",
    "Mapping[str, Inputs]": "a dict of paths or Spark DataFrames, by source name",
    "Mapping[str, Any]": "a dict of values by setting name",
    "SparkSession": "a SparkSession",
}


@runtime_checkable
class SparkSessionLike(Protocol):
    """A classic or a Spark Connect session."""

    def createDataFrame(self, data: Any) -> Any: ...


@runtime_checkable
class DataFrameLike(Protocol):
    """A classic or a Spark Connect DataFrame."""

    def mapInArrow(self, func: Any, schema: Any) -> Any: ...


def validate_arguments[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Return `function`, which now raises CrawlmillError for an unknown, missing or mistyped argument."""
    signature = inspect.signature(function, annotation_format=annotationlib.Format.STRING)

    @functools.wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        for name in sorted(kwargs.keys() - signature.parameters.keys()):
            [nearest_name, *_] = find_closest_names(name, list(signature.parameters))
            raise CrawlmillError(
                f"{function.__name__}() has no argument {name}. The nearest is {nearest_name}."
            )
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise CrawlmillError(f"Cannot call {function.__name__}(): {error}.") from None
        for name, value in bound.arguments.items():
            bound.arguments[name] = _convert_argument(function, signature.parameters[name], value)
        return function(*bound.args, **bound.kwargs)

    return call_function


def _convert_argument(function: Callable[..., Any], parameter: inspect.Parameter, value: Any) -> Any:
    if parameter.annotation is parameter.empty:
        return value
    namespace = function.__globals__ | {"SparkSession": SparkSessionLike, "DataFrame": DataFrameLike}
    annotation = eval(parameter.annotation, namespace)
    adapter = TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))
    try:
        return adapter.validate_python(_expand_iterables(value))
    except ValidationError as error:
        description = _TYPE_DESCRIPTIONS.get(parameter.annotation.removesuffix(" | None"))
        remedy = f"Pass {description}" if description else error.errors()[0]["msg"].replace("Input", "It", 1)
        value_type = type(value)
        type_description = f"a {value_type.__module__}.{value_type.__name__}"
        value_description = f"{value!r:.80}" if value_type.__module__ == "builtins" else type_description
        cause = f"The argument {parameter.name} of {function.__name__}() cannot be {value_description}"
        raise CrawlmillError(f"{cause}.\n{remedy}.") from None


def _expand_iterables(value: Any) -> Any:
    """Return `value` with a list for each iterator or set, such as the result of `Path.glob`."""
    if isinstance(value, dict):
        return {key: _expand_iterables(item) for key, item in value.items()}
    return list(value) if isinstance(value, Iterator | Set | ValuesView) else value
