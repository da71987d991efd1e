"""Rendering a page. It loads nothing, and no script or style runs on it but our own.

Values are escaped by the template, or travel as base64 and are shown through `textContent`.
"""

import base64
import hashlib
import json
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from .. import formatting
from ..errors import ManyvoteError
from ..store.find import CELLS_FILE
from ..store.manifest import REPORT_FILE
from ..store.storage.folder import Folder
from . import charts

_TEMPLATES = files(__package__) / "templates"
_FILTERS = ("percent", "points", "interval", "count", "counted", "duration", "setting", "clip")


def pack(content: Any) -> str:
    """Pack JSON or bytes for the page's `unpack` to read."""
    if not isinstance(content, bytes):
        text = json.dumps(content, ensure_ascii=False, separators=(",", ":"), default=str)
        content = text.encode(errors="replace")
    return base64.b64encode(zlib.compress(content, 4)).decode()


def render(template: str, assets: list[str], **values: Any) -> Iterator[str]:
    """Yield the page in pieces. `assets` names the scripts and styles that only it needs."""
    names, theme = ["page.css", *assets], _source("scripts/theme.js") + _source("scripts/back.js")
    style, script = (
        "".join(_source(f"{folder}/{name}") for name in names if name.endswith(suffix))
        for folder, suffix in (("styles", ".css"), ("scripts", ".js"))
    )
    policy = (
        f"default-src 'none'; script-src {_digest(theme)} {_digest(script)}; "
        f"style-src {_digest(style)}; img-src data:; base-uri 'none'; form-action 'none'; "
        "require-trusted-types-for 'script'"
    )
    own = {"style": style, "theme": theme, "script": script, "policy": policy}
    trusted = {name: Markup(source) for name, source in own.items()}
    return _environment().get_template(template).generate(**trusted, **values)


def report_link(run: Folder, home: Folder | None, table: str | None = None) -> str | None:
    """Return a link relative to `home`, the page's folder, so that the two can move together.

    If the page is a table, `table` is its file name, and the report will link back to it.
    """
    if not run.exists(REPORT_FILE):
        return None
    if home and home.fs.type_name == run.fs.type_name:
        link = quote(os.path.relpath(run.path(REPORT_FILE), home.root))
        back = table and quote(os.path.relpath(home.path(table), run.root))
        return f"{link}?table={quote(back)}" if back else link
    return Path(run.path(REPORT_FILE)).as_uri() if run.is_local else None


def place_under_table(location: str) -> str | None:
    """Return the end of the path of a cell's report, if its sweep or tick has a page.

    `back.js` compares it with the report's address. A report that was copied elsewhere then
    shows no link to a table.
    """
    with suppress(ManyvoteError):
        run = Folder(location)
        if run.parent().exists(CELLS_FILE) and run.parent().exists(REPORT_FILE):
            return "/".join(["", *run.root.split("/")[-2:], REPORT_FILE])
    return None


def write_waiting_page(sweep: Folder) -> None:
    """Give a sweep or a tick a page before its cells run, so that their reports can link to it."""
    if not sweep.exists(REPORT_FILE):
        page = "".join(render("table_waiting.html", [], folder=str(sweep)))
        sweep.write_bytes(REPORT_FILE, page.encode(errors="replace"))


def _source(name: str) -> str:
    return (_TEMPLATES / name).read_text(encoding="utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_source),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {name: getattr(formatting, name) for name in _FILTERS}
    environment.globals |= {"charts": charts, "place_under_table": place_under_table}
    return environment
