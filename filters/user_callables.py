"""Turns a Python callable into a user module, so that it runs and is cached like a `module:function` step.

The callable is pickled by value, with everything that it references in `__main__` and in local modules.
"""

import base64
import contextlib
import dataclasses
import dis
import functools
import hashlib
import importlib.util
import inspect
import io
import os
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cloudpickle

from corpus.errors import CrawlmillError
from filters.step_reads import find_untraced_name, iter_code_names
from filters.user_modules import format_error_message, is_loaded_module_local
from filters.user_sources import UserModule, add_imports

CALLABLE_PREFIX = "<callable "  # starts the entry that stands for a callable in a recipe's `steps`

_MODULE_NAME = "callable"
_PICKLED_FILE_NAME = "<dynamic-code>"  # cloudpickle's replacement for a function's own
_CACHED_FUNCTION_TYPE = type(functools.cache(len))
# What a code object does, without its file name and line numbers, which differ between notebook sessions.
_CODE_ATTRIBUTES = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_flags"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_exceptiontable"),
)


@dataclasses.dataclass(frozen=True)
class CallableModule(UserModule):
    """A generated module that unpickles a callable."""

    fingerprint: str = ""
    untraced_name: str | None = None  # in the pickled code

    def get_cache_key(self) -> tuple[str, tuple[UserModule, ...]]:
        return self.fingerprint, self.imports

    def find_untraced_name(self) -> str | None:
        return self.untraced_name or super().find_untraced_name()

    def format_error_location(self, error: BaseException) -> str:
        locations = [
            f"{frame.f_code.co_qualname}, line {line_number}"
            for frame, line_number in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename == _PICKLED_FILE_NAME
        ]
        return locations[-1] if locations else "in the callable or a value that it captures"


class _ValuePickler(cloudpickle.Pickler):
    """Also records the modules and names that the pickled objects use."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.imported_names: list[str] = []  # when a function is called
        self.referenced_modules: set[str] = set()
        self.code_names: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, _CACHED_FUNCTION_TYPE) and _is_user_module(value.__module__):
            return _cache_function, (value.__wrapped__, value.cache_parameters())  # otherwise only its name
        reduced = super().reducer_override(value)
        if reduced is NotImplemented:
            self._record_reference(value)
            return reduced
        if isinstance(value, types.FunctionType):
            self.code_names.update(iter_code_names(value.__code__))
            self.imported_names += _iter_imported_names(value.__code__, value.__globals__.get("__package__"))
        elif isinstance(value, type) and reduced[0].__name__.startswith("_make_skeleton_"):
            # With its random tracking id, a worker would merge the class with an earlier version of it.
            *arguments, _tracking_id, extra = reduced[1]
            class_attributes, _ = reduced[2]
            class_attributes.pop("__firstlineno__", None)  # moving a class does not change it
            return reduced[0], (*arguments, None, extra), *reduced[2:]
        return reduced

    def _record_reference(self, value: Any) -> None:
        """Record the origin of a module, class or function that is pickled by name."""
        if isinstance(value, types.ModuleType):
            module_name = value.__name__
        elif isinstance(value, type) or inspect.isroutine(value):
            module_name = getattr(value, "__module__", None) or "builtins"
            self.code_names.add(getattr(value, "__name__", ""))
        else:
            return
        is_pickling_helper = module_name == __name__
        if not is_pickling_helper and not (module_name in sys.modules and _is_user_module(module_name)):
            self.referenced_modules.add(module_name)


class _FingerprintPickler(_ValuePickler):
    """Writes the same bytes for the same callable in every process. They cannot be unpickled."""

    def persistent_id(self, value: Any) -> Any:
        if type(value) is str:  # otherwise the bytes show which equal strings are one object
            return value.encode(errors="surrogatepass")
        if type(value) is types.CodeType:
            return [getattr(value, name) for name in _CODE_ATTRIBUTES]
        if type(value) in (set, frozenset) and all(isinstance(item, str | bytes | tuple) for item in value):
            return [type(value), sorted(value, key=repr)]
        return None


def get_callable_name(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        return get_callable_name(function.func)
    return getattr(function, "__name__", type(function).__name__)


def name_steps(steps: Sequence[object]) -> tuple[list[object], dict[str, Callable[..., object]]]:
    """Return `steps` with a unique name for each callable, and the callables by those names."""
    names = list(steps)
    functions: dict[str, Callable[..., object]] = {}
    for index, step in enumerate(steps):
        if callable(step):
            name = f"{CALLABLE_PREFIX}{index + 1}: {get_callable_name(step)}>"
            names[index] = name
            functions[name] = step
    return names, functions


def create_callable_module(function: Callable[..., Any]) -> CallableModule:
    """Return a module whose attribute `get_callable_name(function)` is a copy of `function` as it is now."""
    name = get_callable_name(function)
    _check_signature(function, name)
    pickle_file = io.BytesIO()
    fingerprint_file = io.BytesIO()
    pickler = _ValuePickler(pickle_file)
    try:
        with _pickle_local_modules_by_value():
            pickler.dump(function)
            _FingerprintPickler(fingerprint_file).dump(function)
    except Exception as error:
        raise CrawlmillError(
            f"The step {name} cannot be sent to Spark's workers: {format_error_message(error)}\n"
            "Create that object inside the function, or name the step as module:function."
        ) from error
    module = UserModule(_MODULE_NAME, "", os.path.abspath("<callable>"), is_package=False, is_installed=False)
    imports = add_imports(module, [None], pickler.imported_names).imports
    encoded = base64.b64encode(pickle_file.getvalue())
    source = f"import base64, pickle\nglobals()[{name!r}] = pickle.loads(base64.b64decode({encoded!r}))\n"
    fingerprint = hashlib.sha256(fingerprint_file.getvalue()).hexdigest()
    local_names = {entry.name for entry in imports}
    library_names = [entry for entry in pickler.imported_names if entry.partition(".")[0] not in local_names]
    untraced_name = find_untraced_name([*library_names, *pickler.referenced_modules], pickler.code_names)
    return CallableModule(
        _MODULE_NAME, source, module.path, False, False, imports, fingerprint, untraced_name
    )


def _check_signature(function: Callable[..., Any], name: str) -> None:
    if isinstance(function, type):
        raise CrawlmillError(f"The step {name} is a class. Pass an instance of it, or a function.")
    try:
        inspect.signature(function).bind(None)
    except ValueError:  # a native function has no signature
        return
    except TypeError as error:
        raise CrawlmillError(
            f"The step {name} cannot be called with one argument, the batch: {error}.\n"
            "Bind its other arguments with functools.partial."
        ) from None


def _is_user_module(name: str) -> bool:
    return name == "__main__" or name not in sys.modules or is_loaded_module_local(name)


def _cache_function(function: Callable[..., Any], parameters: Any) -> Callable[..., Any]:
    return functools.lru_cache(**parameters)(function)


@contextlib.contextmanager
def _pickle_local_modules_by_value() -> Iterator[None]:
    registered_names = cloudpickle.list_registry_pickle_by_value()
    with contextlib.ExitStack() as stack:
        for name in list(sys.modules):
            if name not in registered_names and is_loaded_module_local(name):
                cloudpickle.register_pickle_by_value(sys.modules[name])
                stack.callback(cloudpickle.unregister_pickle_by_value, sys.modules[name])
        yield


def _iter_imported_names(code: types.CodeType, package: str | None) -> Iterator[str]:
    """Yield the absolute name of each module that an import statement in `code` may load."""
    instructions = [entry for entry in dis.get_instructions(code) if entry.opname != "EXTENDED_ARG"]
    for level, attributes, instruction in zip(instructions, instructions[1:], instructions[2:], strict=False):
        if instruction.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError):  # a relative import outside a package
                name = importlib.util.resolve_name("." * level.argval + instruction.argval, package)
                yield name
                yield from (f"{name}.{attribute}" for attribute in attributes.argval or ())
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _iter_imported_names(constant, package)
