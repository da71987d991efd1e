"""When a question has had enough samples."""

from typing import Literal

from manyvote.jobs.spec.section import Section


class StoppingSpec(Section):
    """Stopping early. `sampling.n` is the cap."""

    rule: Literal["none", "decided", "window", "beta", "certified", "auto"] = "none"
    """`none` draws every sample."""
