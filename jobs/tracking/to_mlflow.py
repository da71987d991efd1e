"""A run in MLflow, found by a tag. Sending it again changes only what differs.

MLflow can neither change a parameter nor delete a metric's point. So a setting that may change in a
run folder is a tag, and each point of a curve is a metric of its own, whose latest value counts.
"""

import json
import math
import os
import time
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from .payload import Payload

_ID, _SENDINGS = "manyvote.id", "manyvote.sendings"
_VALUE_CHARACTERS = 5000  # the least that any of its stores takes


def send(payload: Payload, files: Path) -> str:
    client = MlflowClient()
    experiment = _experiment(client)
    found = client.search_runs([experiment], f"tags.`{_ID}` = '{payload.id}'", max_results=1)
    run = (
        found[0]
        if found
        else client.create_run(experiment, tags={_ID: payload.id}, run_name=payload.name)
    )
    run_id, has = run.info.run_id, run.data

    settings = {key: _text(value) for key, value in payload.settings.items()}
    params = {key: settings[key] for key in payload.fixed if key not in has.params}
    tags = dict(settings.items() - (params | has.params).items()) | payload.labels
    for key in has.tags.keys() - tags.keys():
        if key.partition(".")[0] in payload.job:
            client.delete_tag(run_id, key)

    scores = {key: value for key, value in payload.scores.items() if has.metrics.get(key) != value}
    scores |= {
        key: math.nan for key in payload.withdrawn if not math.isnan(has.metrics.get(key, math.nan))
    }
    step, now = int(has.tags.get(_SENDINGS, 0)), int(time.time() * 1000)
    client.log_batch(
        run_id,
        [Metric(key, value, now, step) for key, value in scores.items()],
        [Param(*item) for item in params.items()],
        [RunTag(*item) for item in (tags | {_SENDINGS: str(step + bool(scores))}).items()],
        synchronous=True,
    )
    client.log_artifacts(run_id, str(files))
    client.set_terminated(run_id)
    uri = client.tracking_uri.rstrip("/")
    if uri.startswith(("http://", "https://")):
        return f"{uri}/#/experiments/{experiment}/runs/{run_id}"
    return f"run {run_id} in {uri}"


def _experiment(client: MlflowClient) -> str:
    # `mlflow.set_experiment` sets the id, and overrules the name in the caller's process too.
    if given := os.environ.get("MLFLOW_EXPERIMENT_ID"):
        return given
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "manyvote"
    if found := client.get_experiment_by_name(name):
        return str(found.experiment_id)
    try:
        return str(client.create_experiment(name))
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another driver was quicker
            raise
        return str(client.get_experiment_by_name(name).experiment_id)


def _text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text[:_VALUE_CHARACTERS]
