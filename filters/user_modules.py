"""Executes a user module and its local imports from the source text that the driver read.

importlib's file loaders cannot replace this, because the files need not exist on a worker. Pickling modules
by value with cloudpickle would fail on module-level models and open files, and gives no stable cache key.
"""

import contextlib
import functools
import hashlib
import importlib.machinery
import importlib.util
import inspect
import itertools
import sys
import types
from collections.abc import Iterator

from corpus.installation import PACKAGES
from filters.step_reads import ReadTrace
from filters.user_sources import UserModule, add_imports, is_local_module

_MAX_MESSAGE_LENGTH = 300


class ModuleEnvironment:
    """A step's module with its own copies of its local imports, and their import finder.

    A Spark worker or a notebook outlives a run. The copies are in sys.modules only while the step's code
    runs, so a later run never gets an earlier version of them.
    """

    def __init__(self, user_module: UserModule, reads_files: bool) -> None:
        """With `reads_files`, Python finds the imports on disk, which shows how the step resolves them."""
        self._user_module = user_module
        self._reads_files = reads_files
        self._sources = {module.name: module for module in user_module.imports if not module.is_installed}
        # The entries before and after sys.path, including those that the step's code adds.
        self._leading_directories: list[str] = []
        self._trailing_directories = [user_module.import_root]
        self._local_modules: dict[str, types.ModuleType] = {}
        self._module: types.ModuleType | None = None
        self.trace = ReadTrace()

    def import_module(self) -> types.ModuleType:
        """Return the step's module, executing it on the first call.

        It gets a generated name, so that a user's `filters.py` or `random.py` shadows no other module.
        """
        if self._module is None:
            user_module = self._user_module
            digest = hashlib.sha256(repr(user_module).encode()).hexdigest()
            module = types.ModuleType(f"crawlmill_step_{digest[:16]}")
            module.__file__ = user_module.path
            module.__package__ = user_module.package_name
            sys.modules[module.__name__] = module  # dataclasses look up their module there
            with self.activate_imports():
                exec(compile(user_module.source, user_module.path, "exec"), module.__dict__)
            self._module = module
        return self._module

    def add_dynamic_imports(self) -> UserModule:
        """Return the user module with the imports that only `import_module` revealed.

        Those are modules with a computed name, and modules in a directory that the step adds to sys.path.
        """
        search_paths = [self._leading_directories, None, self._trailing_directories]
        return add_imports(self._user_module, search_paths, self._local_modules)

    @contextlib.contextmanager
    def activate_imports(self) -> Iterator[None]:
        """Within the block, import statements resolve to this environment's local modules."""
        names = self._sources.keys() | self._local_modules.keys()
        hidden_modules = {name: sys.modules.pop(name) for name in names if name in sys.modules}
        outer_names = set(sys.modules)
        outer_path = list(sys.path)
        sys.modules.update(self._local_modules)
        sys.path[:] = [*self._leading_directories, *outer_path, *self._trailing_directories]
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self._record_directories(outer_path)
            new_names = sys.modules.keys() - outer_names
            for name in [name for name in new_names if name in names or is_loaded_module_local(name)]:
                self._local_modules[name] = sys.modules.pop(name)
            sys.path[:] = outer_path
            sys.modules.update(hidden_modules)

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        """The import system's finder protocol."""
        is_shadowed_on_disk = name.partition(".")[0] in PACKAGES  # by crawlmill's own package
        if name not in self._sources or (self._reads_files and not is_shadowed_on_disk):
            return None
        user_module = self._sources[name]
        loader = _SourceTextLoader(user_module)
        return importlib.util.spec_from_file_location(name, user_module.path, loader=loader)

    def _record_directories(self, outer_path: list[str]) -> None:
        directories = list(dict.fromkeys(map(str, sys.path)))
        self._leading_directories = list(
            itertools.takewhile(lambda entry: entry not in outer_path, directories)
        )
        later_directories = directories[len(self._leading_directories) :]
        self._trailing_directories = [entry for entry in later_directories if entry not in outer_path]


class _SourceTextLoader(importlib.machinery.SourceFileLoader):
    def __init__(self, user_module: UserModule) -> None:
        super().__init__(user_module.name, user_module.path)
        self._source = user_module.source

    def get_code(self, fullname: str) -> types.CodeType:
        return compile(self._source, self.path, "exec")


@functools.cache  # so that a process loads a step's model once
def get_environment(
    user_module: UserModule, reads_files: bool = False, data_version: str = ""
) -> ModuleEnvironment:
    """Return a separate environment for each `data_version`, because a module keeps what it has loaded."""
    return ModuleEnvironment(user_module, reads_files)


def format_error_message(error: BaseException) -> str:
    """Return the message as one printable line. It may quote crawled text with terminal escape codes."""
    line = " ".join(str(error).split())
    return "".join(filter(str.isprintable, line))[:_MAX_MESSAGE_LENGTH]


def is_loaded_module_local(name: str) -> bool:
    spec = inspect.getattr_static(sys.modules[name], "__spec__", None)  # does not trigger a lazy module
    return spec is not None and spec.name == name and is_local_module(name, spec)
