"""The trackers' own environment variables: which say where, which travel, and which we set."""

import hashlib
import json
import netrc
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from ..masking import without_secrets
from ..spec.sections.trackers import Tracker

_DESTINATION: dict[Tracker, tuple[str, ...]] = {
    "mlflow": (
        "MLFLOW_TRACKING_URI", "MLFLOW_WORKSPACE", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID",
    ),
    "wandb": ("WANDB_BASE_URL", "WANDB_ENTITY", "WANDB_PROJECT", "WANDB_MODE"),
}  # fmt: skip
# Not WANDB_DIR, certificates and the like: they name files on this machine.
_ALSO_FORWARDED: dict[Tracker, tuple[str, ...]] = {
    "mlflow": (
        "MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD",
        "MLFLOW_TRACKING_INSECURE_TLS", "MLFLOW_TRACKING_AWS_SIGV4", "MLFLOW_S3_ENDPOINT_URL",
    ),
    "wandb": ("WANDB_API_KEY", "WANDB_RUN_GROUP", "WANDB_JOB_TYPE", "WANDB_TAGS", "WANDB_NOTES"),
}  # fmt: skip
_DATABRICKS = ("DATABRICKS_HOST", "DATABRICKS_TOKEN")
_WANDB_HOSTS = ("api.forge.coreweave.com", "api.wandb.ai")
_SECRET = re.compile(r"(MLFLOW|WANDB|DATABRICKS)_\w*(TOKEN|PASSWORD|KEY|SECRET)")
# These belong to the caller's own W&B run, sweep or service process.
_CALLERS = re.compile(
    r"WANDB_(SERVICE|RUN_ID|RESUME\w*|FORK_FROM|SWEEP_\w+|LAUNCH\w*|CONFIG_PATHS)"
)
# The libraries would retry for minutes.
_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "WANDB_INIT_TIMEOUT": "20",
}
_ONLY_THE_RUN = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_CONSOLE": "off",
    "WANDB_DISABLE_CODE": "true",
    "WANDB_DISABLE_GIT": "true",
    "WANDB_X_DISABLE_MACHINE_INFO": "true",
    "WANDB_X_DISABLE_META": "true",
    "WANDB_X_DISABLE_STATS": "true",  # its monitor also asks a cloud's metadata address
    "WANDB_X_SAVE_REQUIREMENTS": "false",
    "WANDB_SAGEMAKER_DISABLE": "true",
    "WANDB_DOCKER": "",  # unset, it asks Kubernetes for the pod's image
    "WANDB_HOST": "",
}


def destination(tracker: Tracker) -> str:
    """Name where this process would send. A renewed key is the same destination."""
    values = [os.environ.get(name, "").rstrip("/") for name in _DESTINATION[tracker]]
    return (
        f"{tracker}-{hashlib.sha256(json.dumps(without_secrets(values)).encode()).hexdigest()[:12]}"
    )


def needed_to_outlast(tracker: Tracker) -> str | None:
    """Return the variable to set if the tracker would write into the current folder, or None."""
    if tracker == "wandb" and os.environ.get("WANDB_MODE") != "offline":
        return None
    name = "MLFLOW_TRACKING_URI" if tracker == "mlflow" else "WANDB_DIR"
    return None if os.environ.get(name) else name


def for_sending() -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if not _CALLERS.fullmatch(name)}
    return _DEFAULTS | own | _ONLY_THE_RUN


def for_cluster(trackers: Iterable[Tracker]) -> dict[str, str]:
    """Return this machine's destination and login for each tracker."""
    found: dict[str, str | None] = {}
    for tracker in trackers:
        names = [*_DESTINATION[tracker], *_ALSO_FORWARDED[tracker]]
        if tracker == "mlflow" and os.getenv("MLFLOW_TRACKING_URI", "").startswith("databricks"):
            names += _DATABRICKS
        found |= {name: os.environ.get(name) for name in names}
        if tracker == "wandb":
            found["WANDB_API_KEY"] = found["WANDB_API_KEY"] or _saved_wandb_key()
    return {name: value for name, value in found.items() if value}


def _saved_wandb_key() -> str | None:
    """Return the key that `wandb login` stored. The file's `default` entry is not W&B's."""
    url = os.environ.get("WANDB_BASE_URL")
    with suppress(OSError, ValueError, netrc.NetrcParseError):
        logins = netrc.netrc(os.path.expanduser(os.environ.get("NETRC") or "~/.netrc")).hosts
        hosts = [urlsplit(url).netloc] if url else _WANDB_HOSTS
        return next((logins[host][2] for host in hosts if host in logins), None)
    return None


def without_logins(text: str) -> str:
    """Return a library's message without the logins that it may quote."""
    for name, value in os.environ.items():
        if len(value) > 3 and _SECRET.fullmatch(name):
            text = text.replace(value, "***")
    return str(without_secrets(text))
