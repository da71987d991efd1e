"""`manyvote.simulate`."""

import io
from contextlib import redirect_stdout
from typing import Any

from ...arguments import Arguments, Overrides
from ...jobs.errors import InputError
from ...jobs.store.run_folder import RunFolder
from .savings import print_savings, savings


class Savings(dict[str, Any]):
    """What `manyvote simulate --json` gives. It prints as the command does."""

    def __repr__(self) -> str:
        with redirect_stdout(io.StringIO()) as text:
            print_savings(self)
        return text.getvalue().rstrip("\n")


def simulate(
    source: Any,
    overrides: Overrides = None,
    *,
    orderings: int | None = None,
    max_loss: float | None = None,
) -> Savings:
    """Return what each stopping rule would have saved, as `manyvote simulate` shows it.

    `source` is a finished run or its location, or recorded samples in a file or in memory.
    """
    if orderings is not None and not (hasattr(orderings, "__index__") and orderings >= 1):
        raise InputError(f"orderings is {orderings!r}. Pass a whole number from 1.")
    if max_loss is not None and not (hasattr(max_loss, "__float__") and max_loss >= 0):
        raise InputError(f"max_loss is {max_loss!r}. Pass points of accuracy, 0 or more.")
    with Arguments() as arguments:
        location = source.location if isinstance(source, RunFolder) else arguments.source(source)
        return Savings(savings(location, arguments.overrides(overrides), orderings, max_loss))
