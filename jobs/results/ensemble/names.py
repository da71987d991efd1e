"""What an ensemble's members are called in the terminal and on pages."""

from collections.abc import Sequence

from ...naming import path_ends
from ...store.manifest import Member


def member_names(members: Sequence[Member]) -> list[str]:
    """Name each member by its model. Where models are shared or unknown, name it by its source."""
    models = [member.model for member in members if member.model]
    paths = models if len(set(models)) == len(members) else [member.run for member in members]
    ends = path_ends(paths)
    return [ends[path] for path in paths]
