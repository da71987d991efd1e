"""Cells' names: short, true, and made of what varies.

A name comes from values, never from their position in a list, and holds no credential. Only cases
that are equal but for a credential are numbered, since nothing else tells them apart.
"""

import glob
import hashlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from ...jobs.masking import MASK, without_credentials
from ...jobs.spec.changes import masked
from ...jobs.spec.loading import PATH_KEYS

Values = dict[str, Any]
"""What one value of an axis sets, by dotted key."""

CHECKPOINT = "{checkpoint}"
"""Marks where a glob's match goes in a name."""
_FIRST_KEYS = ("model", "lora", "benchmark", "data.source", "job")
_PATHS = {"job", *(".".join(key) for key in PATH_KEYS)}
_LONGEST_LABEL, _LONGEST_NAME = 48, 100


def axis_labels(axis: Sequence[Values]) -> list[str]:
    """Label each value of an axis by its `name`, or by the keys that tell it from the rest."""
    public = [{key: without_credentials(v, key) for key, v in values.items()} for values in axis]
    labels = [
        slug(str(values["name"]))
        if values.get("name")
        else "_".join(_label(key, values[key], axis) for key in _telling_keys(own, public))
        for values, own in zip(axis, public, strict=True)
    ]
    return distinct(labels, public)


def distinct(names: Sequence[str], values: Sequence[object]) -> list[str]:
    """Add a hash of its `values` to each name that another shares, in any case."""
    hashes = [_short_hash(each) for each in values]
    kinds = Counter(name for name, _ in {*zip(map(str.casefold, names), hashes, strict=True)})
    names = [
        f"{name}-{digest}" if kinds[name.casefold()] > 1 else name
        for name, digest in zip(names, hashes, strict=True)
    ]
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        seen[name.casefold()] += 1
        numbered.append(f"{name}-{seen[name.casefold()]}" if seen[name.casefold()] > 1 else name)
    return numbered


def slug(text: str, longest: int = _LONGEST_NAME) -> str:
    """Make text safe as a folder's name. It has no `=`, which DuckDB would read as a partition."""
    safe = re.sub(r"[^\w.-]+", "-", text).strip("-.")
    if safe and len(safe.encode()) <= longest:
        return safe
    head = safe.encode()[: longest - 10].decode(errors="ignore") or "cell"
    return f"{head}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def path_end(path: str, others: Sequence[str]) -> list[str]:
    """Return the fewest last parts of a path, before any wildcard, that tell it from `others`."""
    own = _fixed_parts(path)
    rivals = [parts for parts in map(_fixed_parts, others) if parts != own]
    for depth in range(1, len(own)):
        end = "/".join(own[-depth:]).casefold()
        if all("/".join(parts[-depth:]).casefold() != end for parts in rivals):
            return own[-depth:]
    return own


def match_label(pattern: str, path: str) -> str:
    """Label a folder that a glob has matched, by the parts that the wildcards stood for."""
    wanted, found = PurePosixPath(pattern).parts, PurePosixPath(path).parts
    wild = [place for place, part in enumerate(wanted) if glob.has_magic(part)]
    fixed_at_end = len(wanted) - wild[-1] - 1
    return "_".join(found[wild[0] : len(found) - fixed_at_end])


def _telling_keys(own: Values, axis: Sequence[Values]) -> list[str]:
    keys = [*(key for key in _FIRST_KEYS if key in own), *(k for k in own if k not in _FIRST_KEYS)]
    rivals, telling = [values for values in axis if values != own], list[str]()
    for key in keys:
        alike = [values for values in rivals if values.get(key) == own[key]]
        if len(alike) < len(rivals):
            rivals, telling = alike, [*telling, key]
    return telling or keys[:1]


def _label(key: str, value: Any, axis: Sequence[Values]) -> str:
    """Label a key's value. A masked one that may choose the model appears as a short hash."""
    shown = masked({key: value})[key]
    if re.sub(r"^scores\.[^.]+", "scores.*", key) in _PATHS and isinstance(shown, str):
        others = (masked({key: values.get(key)})[key] for values in axis)
        label = "-".join(path_end(shown, [other for other in others if isinstance(other, str)]))
        if not key.endswith(("model", "lora", "judge")):
            label = re.sub(r"(\.[a-z]\w*)+$", "", label)
    elif key == "benchmark":
        label = str(shown)
    else:
        label = f"{key.rpartition('.')[2]}-{shown if isinstance(shown, str) else json.dumps(shown)}"
    label = slug(label.replace(f"-{MASK}", "").replace(f"={MASK}", "") or key, _LONGEST_LABEL)
    if (choice := without_credentials(value, key)) not in (shown, without_credentials(shown, key)):
        label = f"{label}-{_short_hash(choice)}"
    is_glob = key in ("model", "lora") and isinstance(value, str) and glob.has_magic(value)
    return label + CHECKPOINT if is_glob else label


def _fixed_parts(path: str) -> list[str]:
    parts = (part for part in PurePosixPath(path).parts if part != "/")
    return list(itertools.takewhile(lambda part: not glob.has_magic(part), parts))


def _short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:6]
