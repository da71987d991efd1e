"""The training step in a checkpoint's name, as trainers write it."""

import re

ANY_STEP = "*"
_STEP = re.compile(
    r"(?<![a-z])(?:checkpoints?|ckpt|chkpt|(?:global)?steps?|iter(?:ation)?)[-_=]?(?P<named>[0-9]{1,12}k?)"
    r"(?![0-9a-z]|\.[0-9])"
    r"|(?<![^/])(?:checkpoints|ckpts)/(?P<bare>[0-9]{1,12})(?=/|$)",
    re.IGNORECASE,
)
# These rise with the step, as in OLMo's `step1000-tokens5B` and Lightning's `epoch=1-step=9`.
_COUNTERS = re.compile(r"(?<![a-z])(epoch[-_=]?|tokens[-_=]?)[0-9]+", re.IGNORECASE)


def split_step(name: str) -> tuple[int | None, str]:
    """Return the last step in a name, and the name that all steps of that training share.

    For `run/checkpoint-100`, those are 100 and `run/checkpoint-*`.
    """
    if not (matches := list(_STEP.finditer(name))):
        return None, name
    start, end = matches[-1].span("named" if matches[-1]["named"] else "bare")
    step = int(name[start:end].lower().replace("k", "000"))
    folders, slash, before = name[:start].rpartition("/")
    after, next_slash, inside = name[end:].partition("/")
    own = _COUNTERS.sub(rf"\1{ANY_STEP}", f"{before}{ANY_STEP}{after}")
    return step, f"{folders}{slash}{own}{next_slash}{inside}"
