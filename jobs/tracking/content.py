"""A run's name, settings, scores, curves and files, with every credential masked."""

import csv
import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from ..masking import without_secrets
from ..report.findings import shown_settings
from ..results.marks import is_incomplete, marks
from ..spec.changes import effect_of, masked
from ..spec.keys.effects import Effect
from ..spec.labels import labels_of
from ..store.manifest import REPORT_FILE, SUMMARY_FILE
from ..store.run_folder import RunFolder
from .payload import Payload

_CURVES = {"maj_at_k": "maj@k", "pass_at_k": "pass@k"}
_SECTIONS = ("auroc", "tokens", "time", "lengths", "stopping")


def digest(run: RunFolder) -> str:
    """Hash the results, without how long they took or which workers drew them."""
    job = run.job.model_dump(
        mode="json", include={"answers", "vote", "stopping"}, exclude_defaults=True
    )
    content = json.dumps([job, run.summary | {"time": None}], sort_keys=True)
    return hashlib.sha256(content.encode()).hexdigest()


def payload(run: RunFolder, run_id: str, earlier_scores: Iterable[str]) -> Payload:
    job = masked(run.job.model_dump(mode="json", exclude={"log_to"}))
    settings = {key: value for key, value in shown_settings(run.job).items() if key != "log_to"}
    scores = dict(_scores(run.summary))
    place = PurePosixPath(str(run.folder) if not run.folder.is_local else run.location)
    labels = {
        "model": " + ".join(_model_name(job[key]) for key in ("model", "lora") if job[key]),
        "benchmark": (run.manifest.labels or labels_of(run.job)).benchmark,
        "cell": place.name,
        "group": place.parent.name,
        "marks": ", ".join(marks(run.summary)) or "none",
        "location": run.location if run.folder.is_local else str(run.folder),
    }
    # A cell's name often holds its model or its benchmark already.
    words = f"_{place.name}_"
    name = [labels[key] for key in ("model", "benchmark") if f"_{labels[key]}_" not in words]
    return Payload(
        id=run_id,
        name=" / ".join(filter(None, [*name, place.name])),
        labels={key: label for key, label in labels.items() if label},
        job=job,
        settings=settings,
        fixed=[key for key in settings if effect_of(key) in (Effect.QUESTIONS, Effect.SAMPLES)],
        scores=scores,
        withdrawn=sorted({*earlier_scores} - {*scores}),
        curves={
            label: [(point["k"], point["accuracy"]) for point in run.summary[curve]]
            for curve, label in _CURVES.items()
            if run.summary[curve]
        },
    )


def write_files(run: RunFolder, job: dict[str, Any], folder: Path) -> None:
    folder.mkdir()
    (folder / REPORT_FILE).write_bytes(run.folder.read_bytes(REPORT_FILE))
    summary = without_secrets(run.summary, by_name=False)
    for name, content in ((SUMMARY_FILE, summary), ("job.json", job)):
        (folder / name).write_text(json.dumps(content, indent=2))
    with (folder / "curves.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["curve", "k", "accuracy", "low", "high"])
        table.writerows(
            [label, point["k"], point["accuracy"], *(point["interval"] or (None, None))]
            for curve, label in _CURVES.items()
            for point in summary[curve]
        )


def _model_name(model: str) -> str:
    """Name a checkpoint's folder, such as `step-900`, with the folder above it."""
    path = PurePosixPath(model)
    return "/".join(path.parts[1:][-2:]) if path.is_absolute() else model


def _scores(summary: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    values = {**summary, "incomplete": int(is_incomplete(summary))}
    for key, interval in summary.items():
        if key.endswith(("_interval", "_bounds")) and isinstance(interval, list):
            name = key.removesuffix("_interval")
            values[f"{name}_low"], values[f"{name}_high"] = interval
    for section in _SECTIONS:
        values |= {f"{section}/{key}": value for key, value in (summary[section] or {}).items()}
    values |= {f"methods/{name}": score["accuracy"] for name, score in summary["methods"].items()}
    values |= {f"scores/{name}": score["mean"] for name, score in summary.get("scores", {}).items()}
    for curve in _CURVES:
        values |= {f"{curve}/{point['k']}": point["accuracy"] for point in summary[curve]}
    return ((key, value) for key, value in values.items() if type(value) in (int, float))
