"""Reads a user module and the local modules that it imports, without executing them.

modulefinder is not used because it descends into every installed library and fails on namespace packages.
"""

import ast
import contextlib
import dataclasses
import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from corpus.errors import CrawlmillError
from corpus.installation import PACKAGES, ROOT_DIRECTORY
from filters.step_reads import find_untraced_name, iter_code_names

_IMPORT_FUNCTIONS = ("import_module", "__import__")

type SearchPath = list[str] | None  # directories, or None for those that an import statement searches


@dataclasses.dataclass(frozen=True)
class UserModule:
    name: str  # dotted
    source: str
    path: str  # on the driver; for a namespace package, an __init__.py that does not exist
    is_package: bool
    is_installed: bool  # workers have their own copy
    imports: tuple[UserModule, ...] = ()  # for a step's module: its direct and indirect local imports

    @property
    def package_name(self) -> str:
        return self.name if self.is_package else self.name.rpartition(".")[0]

    @property
    def import_root(self) -> str:
        """The directory that contains the module's top-level package."""
        return _get_import_root(self.name, self.path, self.is_package)

    def find_untraced_name(self) -> str | None:
        """Return a library or function that lets the step read data without an audit event, if it has one."""
        modules = (self, *self.imports)
        local_names = {module.name for module in self.imports if not module.is_installed}
        imported_names = (name for module in modules for name in _iter_imported_names(module))
        code_names = set[str]()
        for module in modules:
            with contextlib.suppress(SyntaxError, ValueError):  # importing the module reports the error
                code_names.update(iter_code_names(compile(module.source, module.path, "exec")))
        return find_untraced_name(
            (name for name in imported_names if name.partition(".")[0] not in local_names), code_names
        )

    def format_error_location(self, error: BaseException) -> str:
        """Return the innermost line of user code in the traceback of `error`, or else the module's path."""
        paths = {module.path for module in (self, *self.imports)}
        locations = [
            f"{frame.f_code.co_filename}, line {line_number}"
            for frame, line_number in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename in paths
        ]
        return locations[-1] if locations else self.path


def find_user_module(name: str, directories: Sequence[str]) -> UserModule | None:
    """Return the module, with its imports, from the first of `directories` that has it or from sys.path.

    Returns None if it does not exist. Nothing is imported.
    """
    importlib.invalidate_caches()
    search_paths = [*([directory] for directory in directories), None]
    specs = (_find_spec(name, search_path) for search_path in search_paths)
    spec = next((spec for spec in specs if spec and spec.origin), None)
    if spec is None:
        return None
    if not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
        raise CrawlmillError(f"{spec.origin} is not Python source.\nCall it from a function in a .py file.")
    module = _read_module(name, spec)
    return add_imports(module, [None, [module.import_root]])


def add_imports(
    module: UserModule, search_paths: Sequence[SearchPath], names: Iterable[str] = ()
) -> UserModule:
    """Return `module` with the local modules among `names` and its import statements, and among theirs.

    If `module` is installed, the modules of its own package are included, so that an upgrade of the package
    changes the cache key.
    """
    own_package = module.name.partition(".")[0]
    imports = {}
    visited_names = set()
    pending_names = [module.package_name, *names, *_iter_imported_names(module)]
    while pending_names:
        name = pending_names.pop()
        if not name or name in visited_names:
            continue
        visited_names.add(name)
        pending_names.append(name.rpartition(".")[0])
        top_name = name.partition(".")[0]
        search_path = _choose_search_path(top_name, search_paths)
        spec = _find_spec(name, search_path)
        is_own_package = module.is_installed and top_name == own_package
        if spec and _get_source_path(spec) and (is_own_package or is_local_module(name, spec)):
            imports[name] = _read_module(name, spec)
            pending_names += _iter_imported_names(imports[name])
    return dataclasses.replace(module, imports=tuple(imports[name] for name in sorted(imports)))


def _choose_search_path(top_name: str, search_paths: Sequence[SearchPath]) -> SearchPath:
    """A user's module precedes crawlmill's package of the same name, but a directory of data does not."""
    if top_name in PACKAGES:
        for path in filter(None, search_paths):
            if (spec := _find_spec(top_name, path)) and spec.origin:
                return path
    return next((path for path in search_paths if _find_spec(top_name, path)), [])


def is_local_module(name: str, spec: importlib.machinery.ModuleSpec) -> bool:
    """Return whether the module is Python source outside the standard library and installed packages."""
    path = _get_source_path(spec)
    if path is None:
        return False
    import_root = _get_import_root(name, path, spec.submodule_search_locations is not None)
    return not _is_installed(import_root, name.partition(".")[0])


@functools.cache
def _is_installed(import_root: str, top_name: str) -> bool:
    root = Path(import_root).resolve()
    libraries = (Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib"))
    if any(map(root.is_relative_to, libraries)) or (root == ROOT_DIRECTORY and top_name in PACKAGES):
        return True
    # Other directories of libraries, and editable installs with native code, which cannot be loaded twice.
    return top_name in _list_distributed_names(root) or any((root / top_name).rglob("*.so"))


@functools.cache
def _list_distributed_names(root: Path) -> set[str]:
    """Return the top-level names of the distributions that are installed in `root`."""
    distributions = importlib.metadata.distributions(path=[str(root)])
    records = (distribution.read_text("RECORD") or "" for distribution in distributions)
    return {name for record in records for name in re.findall(r"^\w+", record, re.MULTILINE)}


def _get_import_root(name: str, path: str, is_package: bool) -> str:
    for _ in range(name.count(".") + 1 + is_package):
        path = os.path.dirname(path)
    return path


def _get_source_path(spec: importlib.machinery.ModuleSpec) -> str | None:
    if isinstance(spec.loader, importlib.machinery.SourceFileLoader):
        return spec.origin
    if spec.origin is None and spec.submodule_search_locations:  # a namespace package
        return os.path.join(next(iter(spec.submodule_search_locations)), "__init__.py")
    return None


def _read_module(name: str, spec: importlib.machinery.ModuleSpec) -> UserModule:
    path = _get_source_path(spec)
    assert path is not None
    try:
        source = importlib.util.decode_source(Path(path).read_bytes()) if spec.origin else ""
    except (OSError, SyntaxError, UnicodeDecodeError) as error:
        raise CrawlmillError(f"Cannot read {path}: {error}.\nSave it as readable UTF-8.") from error
    is_package = spec.submodule_search_locations is not None
    return UserModule(name, source, path, is_package, is_installed=not is_local_module(name, spec))


def _iter_imported_names(module: UserModule) -> Iterator[str]:
    """Yield the absolute name of everything that `module` may import, inside its functions too."""
    try:
        tree = ast.parse(module.source)
    except SyntaxError, ValueError:  # executing the module reports the error
        return
    for node in ast.walk(tree):
        names = []
        match node:
            case ast.Import():
                names = [alias.name for alias in node.names]
            case ast.ImportFrom():
                prefix = "." * node.level + (f"{node.module}." if node.module else "")
                names = [prefix + alias.name for alias in node.names]
            case ast.Call(
                func=ast.Name(id=function_name) | ast.Attribute(attr=function_name),
                args=[ast.Constant(value=str(name)), *_],
            ) if function_name in _IMPORT_FUNCTIONS:
                names = [name]
        for name in names:
            with contextlib.suppress(ImportError):  # a relative import outside a package
                yield importlib.util.resolve_name(name, module.package_name)


def _find_spec(name: str, search_path: SearchPath) -> importlib.machinery.ModuleSpec | None:
    """Return the spec without importing parent packages."""
    spec = None
    for component in name.split("."):
        if search_path is None:
            # importlib.util.find_spec would return the stale spec of a module that is already imported.
            spec = next(filter(None, (finder.find_spec(component, None) for finder in sys.meta_path)), None)
        else:
            spec = importlib.machinery.PathFinder.find_spec(component, search_path)
        if spec is None:
            return None
        search_path = list(spec.submodule_search_locations or ())
    return spec
