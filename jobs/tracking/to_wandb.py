"""A run in W&B, under an id of ours. Sending it again resumes it and replaces what it shows.

Scores go to its summary and curves to tables, since its history could only grow.
"""

import os
import re
import shutil
from pathlib import Path

import wandb

from .payload import Payload

_TAG_CHARACTERS = 64
_REFUSED = re.compile(r'"msg":"(?:filestream: fatal error|file transfer: upload): ([^"\\]+)')


def send(payload: Payload, files: Path) -> str | None:
    own = wandb.setup().settings
    if own.mode == "disabled":
        return None
    tags = [
        payload.labels.get(key, "")[-_TAG_CHARACTERS:] for key in ("model", "benchmark", "cell")
    ]
    run = wandb.init(
        id=payload.id,
        resume="allow",
        name=payload.name,
        project=own.project or "manyvote",
        group=own.run_group or payload.labels.get("group"),
        job_type=own.run_job_type or "eval",
        tags=list(dict.fromkeys(filter(None, [*(own.run_tags or ()), *tags]))),
        # Unset keys too: a resumed run keeps the old value of any key that is left out.
        config=payload.labels | payload.job,
        # The caller's `wandb/latest-run` stays the caller's.
        settings=wandb.Settings(symlink=False),
    )
    shown: dict[str, object] = {"report": wandb.Html(str(files / "report.html"), inject=False)}
    if payload.curves:
        shown["curves"] = wandb.plot.line_series(
            [[k for k, _ in points] for points in payload.curves.values()],
            [[score for _, score in points] for points in payload.curves.values()],
            keys=list(payload.curves),
            title="Accuracy by samples per question",
            xname="k",
        )
    run.log(shown)
    run.summary.update(payload.scores)
    for key in (*payload.withdrawn, *([] if payload.curves else ["curves_table"])):
        del run.summary[key]
    for path in files.iterdir():
        if path.suffix != ".html":
            run.save(shutil.copy(path, run.dir), base_path=run.dir, policy="now", glob=False)
    folder, offline, url = Path(run.dir).parent, run.offline, None if run.offline else run.url
    log = Path(run.settings.log_internal)
    run.finish()
    wandb.teardown()
    if not offline:
        # `finish` returns as usual after an upload was refused. Only this log tells.
        if refused := _REFUSED.search(log.read_text(errors="replace")):
            raise ConnectionError(refused[1])
        return url
    # Each sending is whole, so an earlier one could only put old scores back as it is synced.
    for earlier in folder.parent.glob(f"offline-run-*-{payload.id}*"):
        if earlier != folder:
            shutil.rmtree(earlier)
    return f"{os.path.abspath(folder)}, for `wandb sync`"
