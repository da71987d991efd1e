"""Any settings, from a file or the command line to a pydantic model."""

from manyvote.jobs.settings.reading import parse_override, read_settings
from manyvote.jobs.settings.validation import nearest, validate

__all__ = ["nearest", "parse_override", "read_settings", "validate"]
