"""Inspect's logs, as one row for each sample. A question's epochs are its samples.

A log is one JSON object, or by default a zip archive (`.eval`) with a JSON file for each sample.
"""

import json
import re
import struct
import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow as pa

from ...errors import InputError
from ...naming import natural
from ..rows import MAX_ROW_CHARACTERS, Reading, Row, get

_HEADERS = ("header.json", "_journal/start.json")
"""A log that is not finished has only the second."""
_ZSTANDARD = 93
_LOCAL_HEADER = struct.Struct("<26xHH")
"""The header before a member's data. It ends with the lengths of the two fields that follow it."""


def is_inspect_log(whole: dict[str, Any]) -> bool:
    return isinstance(_at(whole, "eval.task"), str) and "version" in whole


def is_inspect_archive(archive: zipfile.ZipFile) -> bool:
    return not {*archive.namelist()}.isdisjoint(_HEADERS)


def archive_rows(
    archive: zipfile.ZipFile, file: IO[bytes], name: str, reading: Reading
) -> Iterator[Row]:
    def load(member: str) -> Any:
        if (entry := archive.getinfo(member)).file_size > MAX_ROW_CHARACTERS:
            raise InputError(
                f"{name}: {member} unpacks to over {MAX_ROW_CHARACTERS >> 20} MiB. Remove it."
            )
        try:
            is_zstandard = entry.compress_type == _ZSTANDARD
            return json.loads(_unpacked(file, entry) if is_zstandard else archive.read(entry))
        except (ValueError, RuntimeError, struct.error) as error:
            raise zipfile.BadZipFile(f"{member}: {error}") from None

    members = {*archive.namelist()}  # a sample that was tried again is there twice: the last counts
    header = load(next(member for member in _HEADERS if member in members))
    samples = sorted((m for m in members if re.fullmatch(r"samples/.*\.json", m)), key=natural)
    return log_rows(header, map(load, samples), name, reading)


def _unpacked(file: IO[bytes], entry: zipfile.ZipInfo) -> bytes:
    """Read a member in Zstandard, which `zipfile` cannot before Python 3.14."""
    file.seek(entry.header_offset)
    file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
    packed = pa.BufferReader(file.read(entry.compress_size))
    return bytes(pa.CompressedInputStream(packed, "zstd").read(entry.file_size))


def log_rows(
    header: dict[str, Any], samples: Iterable[Any], name: str, reading: Reading
) -> Iterator[Row]:
    reading.note("Reading a log of Inspect.")
    task, model = _at(header, "eval.task"), _at(header, "eval.model")
    if (status := _at(header, "status") or "started") != "success":
        reading.note(f"{name} has the status {status}, so it may lack questions or samples.")
    failed = read = 0
    for number, sample in enumerate(samples, 1):
        row = Row({}, name, f"sample {number}")
        if not isinstance(sample, dict) or not {"id", "input"} <= sample.keys():
            raise row.refuse("has no id or no input. Remove it, or write the log again.")
        if not (choice := _at(sample, "output.choices.0")):
            failed += 1
            continue
        choices, target = sample.get("choices") or None, sample.get("target")
        # Usage is for the whole request, so it is a sample's length only when there is one.
        is_alone = not _at(sample, "output.choices.1")
        row.values = {
            # Every task numbers its questions from 1, and each has a log of its own.
            "question_id": f"{task}/{sample['id']}" if reading.files > 1 else sample["id"],
            "sample_index": sample.get("epoch"),
            "question": _asked(sample["input"]),
            "choices": choices,
            # Several options must all be given. Of several other targets, any is right.
            "gold": "".join(target) if choices and isinstance(target, list) else target,
            "sample": _text(_at(choice, "message.content")),
            "tokens": _at(sample, "output.usage.output_tokens") if is_alone else None,
            "finish_reason": _at(choice, "stop_reason"),
            "model": model,
            "task": task,
            # As text, so that a job can name its fields, and none is taken for another column.
            "metadata": json.dumps(sample.get("metadata") or {}),
        }
        read += 1
        yield row
    if not read:
        raise InputError(
            f"{name} is a log of Inspect with no model output in it. Check that the task ran, and "
            "without --no-log-samples."
        )
    if failed:
        reading.note(f"{failed:,} of the samples in {name} have no output, and are left out.")


def _at(value: Any, path: str) -> Any:
    return get(Row(value, "", ""), path)


def _asked(given: Any) -> Any:
    if not isinstance(given, list):
        return given
    return [{"role": _at(turn, "role"), "content": _text(_at(turn, "content"))} for turn in given]


def _text(content: Any) -> Any:
    """Join a message's parts. Its reasoning goes in a think block, and media are left out."""
    if not isinstance(content, list):
        return content
    thoughts = (part for part in content if not _at(part, "redacted"))
    thinking = "".join(_at(part, "reasoning") or "" for part in thoughts)
    reply = "".join(_at(part, "text") or "" for part in content)
    return f"<think>{thinking}</think>{reply}" if thinking else reply
