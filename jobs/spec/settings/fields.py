"""What a pydantic field takes, read from its annotation."""

import types
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel


def members_of(field: Any) -> list[Any]:
    if get_origin(field) is Annotated:
        return members_of(get_args(field)[0])
    if get_origin(field) in (Union, types.UnionType):
        return [member for part in get_args(field) for member in members_of(part)]
    return [field]


def kinds_of(field: Any) -> set[Any]:
    """Return the types that a field takes, with `False` for `Literal[False]`."""
    kinds: set[Any] = set()
    for member in members_of(field):
        if get_origin(member) is Literal:
            kinds |= {False if value is False else type(value) for value in get_args(member)}
        else:
            kinds.add(get_origin(member) or member)
    return kinds


def takes_text(field: Any) -> bool:
    return str in kinds_of(field) and kinds_of(field) <= {str, list, False, type(None)}


def section_of(field: Any) -> type[BaseModel] | None:
    sections = (kind for kind in kinds_of(field) if isinstance(kind, type))
    return next((kind for kind in sections if issubclass(kind, BaseModel)), None)


def entry_of(field: Any) -> type[BaseModel] | None:
    """Return the section that a field holds under each of the user's own names."""
    return section_of(get_args(field)[1]) if get_origin(field) is dict else None


def child_of(field: Any, key: str | None) -> Any:
    """Return the type of a section's key. With no key, return the type of a list's items."""
    if key is None:
        return next((get_args(m)[0] for m in members_of(field) if get_origin(m) is list), Any)
    if entry := entry_of(field):
        return entry
    section = section_of(field)
    return section.model_fields[key].annotation if section and key in section.model_fields else Any
