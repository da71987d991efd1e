"""A Python callable as a job names it.

Some callables cannot be imported, such as a lambda or a function in a notebook. This process holds
such a callable under a name that changes with its code and with every value that it refers to. The
callable is released once no user, job or call keeps it.
"""

import functools
import hashlib
import re
import sys
import uuid
import weakref
from collections.abc import Callable, MutableMapping
from types import SimpleNamespace
from typing import Any, TypeVar

IN_MEMORY = "memory://"
"""Starts the name of a callable, or of rows, that were passed from Python."""

Function = Callable[..., Any]
T = TypeVar("T")

held: MutableMapping[str, Function] = weakref.WeakValueDictionary()
_references: dict[str, str] = {}
"""The names that callables have been given, by their digests."""


def importable_name(function: Function) -> str | None:
    module, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
    found = module != "__main__" and getattr(sys.modules.get(module), name, None) is function
    return f"{module}:{name}" if found else None


def reference_to(function: Function, owner: object) -> str:
    """Name a callable. One that cannot be imported is kept alive for as long as `owner` is."""
    if name := importable_name(function):
        return name
    name, digest = getattr(function, "__name__", type(function).__name__), _digest(function)
    label = re.sub(r"\W", "", name)
    reference = _references.setdefault(digest, f"{IN_MEMORY}{label}-{digest[:12]}")
    if not type(function).__weakrefoffset__:
        function = functools.partial(function)
    # An equal function that is held already stays, since other jobs may depend on it.
    # The finalizer only holds its argument until `owner` is gone, so `id` serves as a no-op.
    weakref.finalize(owner, id, held.setdefault(reference, function))
    return reference


def with_reference(key: str, values: Any, validate: Callable[[Any], T]) -> T:
    """Validate a section whose `key` may be a callable, which the section then keeps alive."""
    if not (isinstance(values, dict) and callable(function := values.get(key))):
        return validate(values)
    section = validate(values | {key: "to be named"})
    vars(section)[key] = reference_to(function, section)  # the section is frozen
    return section


def keep_name(reference: str) -> None:
    """Keep a callable's name after it has run, though filling its own cache changed its hash."""
    _references[_digest(held[reference])] = reference


def _digest(function: Function) -> str:
    import cloudpickle

    digest = hashlib.sha256()
    try:
        cloudpickle.dump(function, SimpleNamespace(write=digest.update))
    except Exception:  # it holds a connection or the like, so nothing shows that it is unchanged
        return uuid.uuid4().hex
    return digest.hexdigest()
