"""What every part of a job file has in common."""

import os
from typing import Any

from pydantic import BaseModel, ConfigDict, field_validator

_PATHS = ("source", "join", "model", "lora", "embedding_model")


class Section(BaseModel):
    """Immutable, and refuses unknown keys. A field's docstring is its entry in the manual."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    @field_validator(*_PATHS, mode="before", check_fields=False)
    @classmethod
    def _a_path_is_its_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value
