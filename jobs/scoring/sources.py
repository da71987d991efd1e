"""The source files that a user's function depends on: its own, and those that it imports.

Imports are read from the text, so one inside a function counts before it has run. Installed
packages and the standard library are left out.
"""

import ast
import hashlib
import os
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import cache_from_source, find_spec, resolve_name
from pathlib import Path


def sources_of(module: str) -> dict[str, Path]:
    """Return the source files of an imported module and of its local imports, by module.

    The module itself comes first. The result is empty if the module has no file.
    """
    own = Path(getattr(sys.modules[module], "__file__", None) or "")
    if not own.is_file():
        return {}
    found, seen, waiting = {module: own}, {module}, [module] if _is_local(own) else []
    while waiting:
        importer = waiting.pop()
        for name in sorted({*_imports(importer, found[importer])} - seen):
            seen.add(name)
            if (path := _file_of(name)) and _is_local(path) and path.stat().st_size:
                found[name] = path
                waiting.append(name)
    return found


def hash_of(sources: dict[str, Path]) -> str:
    if not sources:
        return "built-in"
    contents = (path.read_bytes() for path in sources.values())
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


def drop_stale_bytecode(sources: dict[str, Path]) -> None:
    """Delete bytecode that may be stale.

    Python itself misses an edit that keeps a file's size and comes within a second of the last.
    """
    for path in filter(_is_local, sources.values()):
        with suppress(OSError):
            cached = Path(cache_from_source(str(path)))
            if cached.stat().st_mtime_ns <= path.stat().st_mtime_ns:
                cached.unlink()


def _is_local(path: Path) -> bool:
    is_installed = bool({"site-packages", "dist-packages"} & {*path.parts})
    return not is_installed and not path.is_relative_to(sysconfig.get_path("stdlib"))


def _imports(module: str, path: Path) -> Iterator[str]:
    """Yield every name that may be a module which this one imports, and its parent packages."""
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    names = [package]
    with suppress(SyntaxError, ValueError):  # a compiled module, or one that will not import
        for node in ast.walk(ast.parse(path.read_bytes())):
            names += _named_by(node)
    for name in filter(None, names):
        with suppress(ImportError):
            steps = resolve_name(name, package).split(".")
            yield from (".".join(steps[:count]) for count in range(1, len(steps) + 1))


def _named_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module=module, names=aliases, level=level):
            start = "." * level + (f"{module}." if module else "")
            return [start + alias.name for alias in aliases]
        case ast.Call(
            func=ast.Name(id="import_module" | "__import__") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(name)), *_],
        ):
            return [name]
    return []


def _file_of(module: str) -> Path | None:
    """Find a module's file without running any module."""
    top, *inner = module.split(".")
    if top == "manyvote":
        return None
    spec = None
    with suppress(ImportError, ValueError):
        spec = PathFinder.find_spec(top, [os.getcwd()])
        if not (spec and spec.origin):  # a plain folder yields to a package elsewhere
            spec = find_spec(top) or spec
    for name in inner:
        folders = list(spec.submodule_search_locations or ()) if spec else []
        spec = PathFinder.find_spec(name, folders)
    return Path(spec.origin) if spec and spec.origin and os.path.isfile(spec.origin) else None
