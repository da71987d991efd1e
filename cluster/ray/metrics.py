"""A run's figures as Ray metrics, for a cluster's dashboards."""

from ray.util.metrics import Gauge

from ...jobs.store.contents.status import Status

_METRICS = {
    "questions": "Questions in the run",
    "questions_done": "Questions whose samples are stored",
    "errors": "Questions that failed",
    "tokens": "Tokens made since the driver started",
    "workers": "Workers that are ready",
    "workers_lost": "Workers that died or hung",
    "retries": "Samples that were leased again",
}


class Metrics:
    def __init__(self) -> None:
        self._gauges = {
            name: Gauge(f"manyvote_{name}", description, ("job_name",))
            for name, description in _METRICS.items()
        }

    def export(self, job_name: str, status: Status) -> None:
        for name, gauge in self._gauges.items():
            gauge.set(getattr(status, name), {"job_name": job_name})
