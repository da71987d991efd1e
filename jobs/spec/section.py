"""What every part of a job file has in common."""

import os
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, field_validator

from ..errors import InputError
from .settings.validation import validate


class InvalidKeyError(InputError, ValueError):
    """From a constructor, whose callers also expect a `ValueError`."""


class Section(BaseModel):
    """Immutable, and refuses unknown keys. A field's docstring is its entry in the manual."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )

    if not TYPE_CHECKING:  # which goes by the fields

        def __init__(self, /, **values):
            """As forgiving as a job file, and with its messages."""
            try:
                self.__setstate__(validate(type(self), values).__getstate__())
            except InputError as error:
                raise InvalidKeyError(str(error)) from None

        __init__.__pydantic_base_init__ = True  # or validating would call it in turn

    @field_validator("source", "join", "model", "lora", mode="before", check_fields=False)
    @classmethod
    def _a_path_is_its_text(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value
