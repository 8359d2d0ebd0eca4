"""Finds the data that a user step reads, so that its stored results are reused only while that is unchanged.

An audit hook sees every file that Python code opens. It cannot see into native code, other processes or
servers, so a step that may use one of those is untraceable.
"""

import contextlib
import dataclasses
import functools
import hashlib
import os
import stat
import sys
import threading
import types
from collections.abc import Iterable, Iterator
from typing import Any

# These read files through Python's `open`, except in the functions of _UNTRACED_NAMES.
TRACED_LIBRARIES = {  # the distribution, by package
    **{name: name for name in ("cloudpickle", "ftfy", "joblib", "numpy", "orjson", "pandas")},
    **{name: name for name in ("pyarrow", "regex", "scipy", "xxhash")},
    "sklearn": "scikit-learn",
}
_UNTRACED_NAMES = {  # of modules, functions and attributes
    *("ctypes", "ctypeslib", "dbm", "shelve", "multiprocessing", "ProcessPoolExecutor", "Parallel"),
    *("import_module", "__import__", "spec_from_file_location", "SourceFileLoader"),
    *("environ", "environb", "getenv", "getenvb", "expandvars", "argv", "orig_argv"),
    *("exists", "lexists", "access", "isfile", "isdir", "islink", "ismount", "samefile", "readlink"),
    *("is_file", "is_dir", "is_symlink", "is_mount", "is_fifo", "is_socket", "getxattr", "listxattr"),
    *("stat", "lstat", "fstat", "getatime", "getctime", "getmtime", "getsize"),
    *("OSFile", "memory_map", "input_stream", "ipc", "fs", "parquet", "feather", "orc", "dataset", "flight"),
    *("pyarrow.csv", "pyarrow.json", "read_parquet", "read_feather", "read_orc", "read_hdf", "mmread"),
}
_UNTRACED_EVENTS = {
    *("subprocess.Popen", "os.system", "os.posix_spawn", "os.spawn", "os.fork"),
    *("socket.connect", "sqlite3.connect"),
}
_READ_EVENTS = {"open", "os.listdir", "os.scandir"}
_KERNEL_DIRECTORIES = ("/proc/", "/sys/")
MISSING = "missing"  # the checksum of a path that cannot be read


@dataclasses.dataclass
class ReadTrace:
    """What a step has read since its module was executed."""

    checksums: dict[str, str] = dataclasses.field(default_factory=dict)  # by path, as of the first read
    untraced_use: str | None = None  # an audit event or a library

    @contextlib.contextmanager
    def record_reads(self) -> Iterator[None]:
        """Within the block, the reads of every thread are added to this trace."""
        _install_audit_hook()
        _active_traces.append(self)
        try:
            yield
        finally:
            _active_traces.pop()

    def add_path(self, path: str) -> None:
        absolute_path = os.path.abspath(path)
        if path in self.checksums or absolute_path.startswith(_KERNEL_DIRECTORIES):
            return
        checksum = compute_checksum(path)
        self.checksums[path] = checksum
        self.checksums.setdefault(absolute_path, checksum)
        # The step may have derived the path from the working directory, which a later run can change.
        if absolute_path.startswith(os.path.join(os.getcwd(), "")):
            self.checksums.setdefault(os.path.relpath(absolute_path), checksum)


_active_traces: list[ReadTrace] = []
_hook_state = threading.local()


def compute_checksum(path: str) -> str:
    """Return the SHA-256 of a file's content or of a directory's entry names, or MISSING."""
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return hashlib.sha256(os.fsencode("/".join(sorted(os.listdir(path))))).hexdigest()
        if not stat.S_ISREG(status.st_mode):
            return MISSING
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return MISSING


def find_untraced_name(module_names: Iterable[str], code_names: Iterable[str]) -> str | None:
    """Return a library or function through which code can read data without an audit event, if it uses one.

    `module_names` are the dotted names that it imports, except its own modules.
    """
    names = set(code_names)
    for module_name in sorted(module_names):
        components = module_name.split(".")
        if not _is_traced_package(components[0]):
            return components[0]
        names.update(components, [".".join(components[:2])])
    return min(names & _UNTRACED_NAMES, default=None)


def iter_code_names(code: types.CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and in the functions and classes that it defines."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from iter_code_names(constant)


def _is_traced_package(name: str) -> bool:
    return name in sys.stdlib_module_names or name in TRACED_LIBRARIES


@functools.cache  # a hook cannot be removed
def _install_audit_hook() -> None:
    sys.addaudithook(_handle_audit_event)


def _handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active_traces or getattr(_hook_state, "is_hashing", False):
        return
    trace = _active_traces[-1]
    if event in _UNTRACED_EVENTS:
        trace.untraced_use = event
    elif event == "pickle.find_class" and not _is_traced_package(package := arguments[0].partition(".")[0]):
        trace.untraced_use = package
    elif event in _READ_EVENTS and (path := _get_read_path(event, arguments, sys._getframe().f_back)):
        _hook_state.is_hashing = True
        try:
            trace.add_path(path)
        finally:
            _hook_state.is_hashing = False


def _get_read_path(event: str, arguments: tuple[Any, ...], caller: types.FrameType | None) -> str | None:
    """Return the event's path, or None for a write, a file descriptor and the import system's own reads."""
    if isinstance(arguments[0], int):
        return None
    path = os.fsdecode(arguments[0] or ".")
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        return None
    if caller and caller.f_code.co_filename.startswith(("<frozen importlib", "<frozen zipimport")):
        is_package_data = caller.f_code.co_name == "get_data" and not path.endswith((".py", ".pyc"))
        return path if is_package_data else None
    return path
