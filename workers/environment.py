"""What a process on another node needs of the driver's environment.

It travels as a call's argument, so credentials are in no runtime environment, log or run folder.
A node gets only the credentials of the services that the job uses.
"""

import contextlib
import os
import sys
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from ..jobs.runs.services import Service
    from ..jobs.spec import Job

_PREFIXES = (
    "HF_",
    "HUGGING_FACE_",
    "AWS_",
    "GOOGLE_",
    "CLOUD_STORAGE_",
    "OPENAI_",
    "VLLM_",
    "MANYVOTE_FUNCTION_",
)
_NODE_VARIABLES = ("VLLM_HOST_IP", "VLLM_PORT", "VLLM_API_KEY")
_SERVICE_PREFIXES: dict["Service", tuple[str, ...]] = {
    "aws": ("AWS_",),
    "google": ("GOOGLE_", "CLOUD_STORAGE_"),
    "hub": ("HF_TOKEN", "HF_API_", "HUGGING_FACE_HUB_TOKEN"),
    "openai": ("OPENAI_",),
}
_AWS_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "off",
    "VLLM_NO_USAGE_STATS": "1",
}
WORKER_NUMBER = "MANYVOTE_WORKER"
REAL_HOME = "MANYVOTE_REAL_HOME"
"""Set in a private Ray, whose own HOME is a scratch folder."""


def shared_variables() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_PREFIXES) and name not in _NODE_VARIABLES
    }


@dataclass(frozen=True)
class Environment:
    variables: dict[str, str] = field(default_factory=shared_variables, repr=False)
    directory: str = field(default_factory=os.getcwd)

    @classmethod
    def of(cls, job: "Job", location: str) -> Self:
        """Return the environment for work on a job, whose run folder is at `location`."""
        # Not at the top: this module is imported to start Ray while the rest is still loading.
        from ..jobs.runs.services import services_of, stores_of

        if job.functions:  # the user's own may call any service
            return cls()
        unused = _SERVICE_PREFIXES.keys() - services_of(job) - stores_of(location)
        withheld = tuple(prefix for service in unused for prefix in _SERVICE_PREFIXES[service])
        return cls(
            {n: value for n, value in shared_variables().items() if not n.startswith(withheld)}
        )

    def enter(self) -> None:
        if home := os.environ.get(REAL_HOME):
            os.environ["HOME"] = home
        os.environ.update(NO_TELEMETRY)
        # A node's own variables win over ours. Its IAM role does not, as AWS tries variables first.
        # Its AWS keys win as a set, since our session token would spoil them.
        own = _AWS_KEYS if "AWS_ACCESS_KEY_ID" in os.environ else ()
        for name, value in self.variables.items():
            if name not in own:
                os.environ.setdefault(name, value)
        with contextlib.suppress(OSError):
            os.chdir(self.directory)
            if self.directory not in sys.path:
                sys.path.append(self.directory)
