"""Looking inside a run folder and taking data out of it. Nothing here needs the model."""

from manyvote.jobs.inspection.steps import Logits, logits

__all__ = ["Logits", "logits"]
