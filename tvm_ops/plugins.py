"""Users' own operators: loading them, and a digest of their code for the cache. Imports nothing of the compiler."""

import functools
import hashlib
import importlib.util
import io
import os
import pickle
import sys
from importlib import metadata
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from tvm_ops.errors import Error, file_errors
from tvm_ops.files import StrPath

ENTRY_POINT_GROUP = "tvm_ops.operators"

_SOURCE_SUFFIXES = (".py", ".c", ".h")
# The cache's keys have the versions of these already, or they do not decide what code is generated.
_LIBRARIES = {"tvm_ops", "tvm", "tvm_ffi", "numpy", "onnx", "onnx_ir", *sys.stdlib_module_names}

_registered: list[tuple[str, Any]] = []  # The digest of each definition's source, and the definition.
_loaded_entry_points: set[str] = set()


def load_plugin(path: StrPath) -> None:
    """Run a Python file that registers operators. A second call for the same file does nothing."""
    with file_errors("read", path):
        text = Path(path).read_bytes()
    file, name = Path(path).resolve(), f"tvm_ops_plugin_{hashlib.sha256(text).hexdigest()[:16]}"
    if name in sys.modules:
        return
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(file)
    try:
        exec(compile(text, file, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        raise Error(f"the plugin {path} failed: {type(error).__name__}: {error}") from error


def load_installed() -> None:
    """Import the modules that installed packages name as entry points."""
    for entry in _entry_points():
        if entry.value not in _loaded_entry_points:
            _installed_digest()  # Of the files as they are now, which is what is about to be imported.
            try:
                importlib.import_module(entry.module)
            except Exception as error:
                raise Error(
                    f"the plugin {entry.name!r} ({entry.value}) failed: {type(error).__name__}: {error}; "
                    "mend or uninstall its package"
                ) from error
            _loaded_entry_points.add(entry.value)


def note(function: Any, *details: Any) -> None:
    """Make a user's function or class, and what it was registered with, part of `digest`."""
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    if package not in _installed_packages():
        _registered.append((_source_digest(package), (function, details)))


def digest() -> str:
    """Changes with any plugin. Installed ones are not imported for it, since they would import the compiler."""
    return _installed_digest() + "".join(sorted(source + fingerprint(each) for source, each in _registered))


def fingerprint(definition: Any) -> str:
    """A digest of code and of the values that it refers to. It never repeats if one of those cannot be compared."""
    contents = io.BytesIO()
    try:
        _CodePickler(contents).dump(definition)
    except (pickle.PickleError, TypeError, AttributeError, ValueError):
        return os.urandom(16).hex()
    return hashlib.sha256(contents.getvalue()).hexdigest()


class _CodePickler(pickle.Pickler):
    """Pickle names a function. This writes out what it does, as a closure or a notebook's cell has no file to hash."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._seen: dict[int, int] = {}

    def persistent_id(self, item: Any) -> Any:
        if isinstance(item, CodeType):
            return [item.co_code, item.co_consts, item.co_names, item.co_varnames]
        if isinstance(item, ModuleType):
            package = item.__name__.partition(".")[0]
            return [item.__name__, package in _LIBRARIES or _source_digest(package)]
        if isinstance(item, property | classmethod | staticmethod):
            return [item.fget if isinstance(item, property) else item.__func__]
        if not isinstance(item, FunctionType | type):
            return None
        is_library = (item.__module__ or "").partition(".")[0] in _LIBRARIES
        if is_library and "<" not in item.__qualname__:
            return None
        if id(item) in self._seen:
            return self._seen[id(item)]
        self._seen[id(item)] = len(self._seen)
        if isinstance(item, type):
            return [item.__bases__, {name: each for name, each in vars(item).items() if not _is_machinery(name, each)}]
        used = {name: item.__globals__[name] for name in _names(item.__code__) if name in item.__globals__}
        captured = [cell.cell_contents for cell in item.__closure__ or ()]
        return [item.__code__, item.__defaults__, item.__kwdefaults__, captured, {} if is_library else used]


def _is_machinery(name: str, member: Any) -> bool:
    return name.startswith(("__", "_abc_")) and not isinstance(member, FunctionType)


def _names(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]


@functools.cache
def _entry_points() -> list[metadata.EntryPoint]:
    return sorted(metadata.entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.value)


def _installed_packages() -> list[str]:
    return [entry.module.partition(".")[0] for entry in _entry_points()]


@functools.cache
def _installed_digest() -> str:
    modules = [entry.value for entry in _entry_points()]
    return "".join([*modules, *map(_source_digest, _installed_packages())])


def _source_digest(package: str) -> str:
    """Of all the Python and C of a top-level package, or of a lone module and the C beside it."""
    if package in sys.modules:
        file, folders = (getattr(sys.modules[package], name, None) for name in ("__file__", "__path__"))
    else:
        spec = importlib.util.find_spec(package) if package else None
        file, folders = (spec.origin, spec.submodule_search_locations) if spec else (None, None)
    paths = [path for folder in folders or () for path in Path(folder).rglob("*") if path.suffix in _SOURCE_SUFFIXES]
    if file and not folders:
        paths = [Path(file), *Path(file).parent.glob("*.[ch]")]
    hashes = sorted(hashlib.sha256(path.read_bytes()).digest() for path in paths if path.is_file())
    return hashlib.sha256(b"".join(hashes)).hexdigest()
