"""`checkpoints/`: the tokens of unfinished samples, logits included, each written once.

A file holds one segment for each of a worker's samples: the tokens since that sample's last
segment. A segment names the file of the segment before it, so two workers that went on from the
same place can never be mixed. Any chain of segments is the start of a true sample, and so a file
needs no commit.
"""

import json
import math
import uuid
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...sample import TIMES, Sample, SampleKey, ToolCall
from ..storage.folder import Folder
from .token_columns import join_columns

FOLDER = "checkpoints"
_LENGTH_BYTES = 8
_OF_TURNS = ("text", "calls", "messages", "prompt_tokens", "cached_tokens")


class Segment(NamedTuple):
    """Tokens `start` up to `stop` of one sample, and where their bytes are."""

    file: str
    offset: int
    size: int
    checksum: int
    start: int
    stop: int
    after: str | None
    inserted: int = 0
    """How many of the tokens up to `stop` a tool wrote."""

    @property
    def generated(self) -> int:
        return self.stop - self.inserted


class NewTokens(NamedTuple):
    key: SampleKey
    identity: int
    """A hash of what the sample follows. It seeds the checksum, so no other sample can go on."""
    after: Segment | None
    so_far: Sample
    """Its per-token columns start where `after` stops, and so do its turns that called a tool."""


def write_checkpoint(folder: Folder, news: Iterable[NewTokens]) -> dict[SampleKey, Segment]:
    """Write the segments' bytes, then a JSON index of them, then the length of that index."""
    name, content, segments = f"{FOLDER}/{uuid.uuid4().hex}", bytearray(), {}
    for key, identity, after, so_far in news:
        body = _encode(so_far)
        start, previous = (after.stop, after.file) if after else (0, None)
        place = name, len(content), len(body), zlib.crc32(body, identity)
        segments[key] = Segment(*place, start, so_far.length, previous, so_far.inserted_tokens)
        content += body
    index = json.dumps([(*key, *segment[1:]) for key, segment in segments.items()]).encode()
    content += index + len(index).to_bytes(_LENGTH_BYTES)
    folder.write_bytes(name, content)
    return segments


def read_chains(folder: Folder) -> dict[SampleKey, list[Segment]]:
    """Return each sample's longest unbroken chain. An unreadable file only shortens some."""
    found: dict[SampleKey, list[Segment]] = defaultdict(list)
    with ThreadPoolExecutor(1 if folder.is_local else 16) as pool:
        for listed in pool.map(lambda name: _read_index(folder, name), folder.files(FOLDER)):
            for key, segment in listed:
                found[key].append(segment)
    return {key: chain for key, segments in found.items() if (chain := _longest(segments))}


def _read_index(folder: Folder, name: str) -> list[tuple[SampleKey, Segment]]:
    try:
        size = int.from_bytes(folder.read_range(name, -_LENGTH_BYTES, _LENGTH_BYTES))
        rows = json.loads(folder.read_range(name, -_LENGTH_BYTES - size, size))
        return [((row, index), Segment(name, *rest)) for row, index, *rest in rows]
    except (FileNotFoundError, ValueError, TypeError):
        return []


def _longest(segments: Iterable[Segment]) -> list[Segment]:
    chains: dict[str | None, list[Segment]] = {None: []}
    for segment in sorted(segments, key=lambda segment: segment.start):
        if segment.after in chains:
            chains[segment.file] = [*chains[segment.after], segment]
    return max(chains.values(), key=lambda chain: chain[-1].stop if chain else 0)


def read_checkpoint(
    folder: Folder, chain: Sequence[Segment], identity: int
) -> tuple[Sample, Segment] | None:
    """Return the sample up to its first lost or damaged segment, and the last good segment."""
    parts: list[Sample] = []
    for segment in chain:
        try:
            body = folder.read_range(segment.file, segment.offset, segment.size)
        except FileNotFoundError:
            break
        if zlib.crc32(body, identity) != segment.checksum:
            break
        parts.append(_decode(body, segment))
    if not parts:
        return None
    with_calls = next((part for part in reversed(parts) if part.calls), parts[-1])
    whole = replace(
        parts[-1],
        prompt_tokens=with_calls.prompt_tokens,
        cached_tokens=with_calls.cached_tokens,
        tokens=join_columns([part.tokens for part in parts]),
        text="".join(part.text for part in parts),
        calls=[call for part in parts for call in part.calls],
        messages=[message for part in parts for message in part.messages],
    )
    return whole, chain[len(parts) - 1]


def _encode(sample: Sample) -> bytes:
    """Return a line of JSON, and then the bytes of the columns that it lists."""
    numbers = {name: values for name, values in sample.tokens.items() if values.dtype != object}
    head: list[Any] = [
        [(name, values.dtype.str, values.shape) for name, values in numbers.items()],
        [getattr(sample, time) for time in TIMES],
    ]
    if sample.calls:
        spelled = {name: v.tolist() for name, v in sample.tokens.items() if name not in numbers}
        head.append({"spelled": spelled} | {name: getattr(sample, name) for name in _OF_TURNS})
    line = json.dumps(head, default=lambda piece: piece.decode("latin-1"))
    return b"".join([line.encode(), b"\n", *(values.tobytes() for values in numbers.values())])


def _decode(body: bytes, segment: Segment) -> Sample:
    offset = body.index(b"\n") + 1
    (columns, times, *of_turns), tokens = json.loads(body[:offset]), {}
    for name, dtype, shape in columns:
        tokens[name] = np.frombuffer(body, dtype, math.prod(shape), offset).reshape(shape)
        offset += tokens[name].nbytes
    fields: dict[str, Any] = {"text": "", **dict(zip(TIMES, times, strict=True))}
    if of_turns:
        fields |= of_turns[0]
        fields["calls"] = [ToolCall(*call) for call in fields["calls"]]
        as_bytes = np.frompyfunc(lambda piece: piece.encode("latin-1"), 1, 1)
        tokens |= {name: as_bytes(np.array(v, object)) for name, v in fields.pop("spelled").items()}
    fields |= {"generated_tokens": segment.generated, "inserted_tokens": segment.inserted}
    return Sample(ended_by="max_tokens", tokens=tokens, **fields)
