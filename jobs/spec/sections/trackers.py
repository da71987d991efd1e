"""The trackers that `log_to` may name, and whether this machine can send to them."""

import os
from collections.abc import Collection
from importlib.util import find_spec
from typing import Literal

from ...errors import InputError

Tracker = Literal["mlflow", "wandb"]
"""A tracker's name is also the name of its package, and of manyvote's extra."""


def require_trackers(trackers: Collection[Tracker]) -> None:
    # W&B's own output folder, ./wandb, is found as a package too, but one with no origin.
    missing = [name for name in trackers if not ((spec := find_spec(name)) and spec.origin)]
    if missing:
        raise InputError(
            f"log_to needs {' and '.join(missing)}, which this Python does not have. "
            f"Run pip install 'manyvote[{','.join(missing)}]', or drop log_to."
        )
    if "mlflow" in trackers and os.environ.get("MLFLOW_TRACKING_URI", "").startswith("databricks"):
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "")
        if not (name.startswith("/") or os.environ.get("MLFLOW_EXPERIMENT_ID")):
            raise InputError(
                "Databricks names an experiment by its path in the workspace. Set "
                "MLFLOW_EXPERIMENT_NAME, as in /Users/YOU/manyvote, or MLFLOW_EXPERIMENT_ID."
            )
