"""The versions of vLLM whose internals the tests cover. Any other is named when it is met."""

from collections.abc import Iterator
from contextlib import contextmanager

from ....jobs.errors import InputError


def untested(version: str, cpu: bool) -> str | None:
    if version.startswith("0.35.") or (cpu and version.startswith("0.32.")):
        return None
    return f"manyvote is tested with vLLM 0.35, not {version}: pip install 'vllm>=0.35,<0.36'"


@contextmanager
def naming(warning: str | None) -> Iterator[None]:
    """Append `warning` to any error raised inside, since it names the likeliest cause."""
    try:
        yield
    except Exception as error:
        if not warning:
            raise
        kind = InputError if isinstance(error, InputError) else RuntimeError
        raise kind(f"{str(error).rstrip('. ')}. {warning}") from error
