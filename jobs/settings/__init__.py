"""Any settings, from a file or the command line to a pydantic model."""

from manyvote.jobs.settings.differences import changes
from manyvote.jobs.settings.reading import parse_override, read_settings
from manyvote.jobs.settings.validation import nearest, validate

__all__ = ["changes", "nearest", "parse_override", "read_settings", "validate"]
