"""What every part of a job file has in common."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """Immutable, and refuses unknown keys. A field's docstring is its entry in the manual."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )
