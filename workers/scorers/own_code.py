"""A reward model's own code is tried before any sample is drawn, since it is often outdated."""

import subprocess
import sys
from functools import cache

from ...jobs.errors import InputError
from ...jobs.formatting import clip
from ...jobs.model.files import locate, read_json
from ...jobs.scoring.reward import auto_class_of
from ...jobs.spec.sections.scores import RewardModelSpec

_IMPORT = (
    "import sys; from transformers.dynamic_module_utils import get_class_from_dynamic_module; "
    "get_class_from_dynamic_module(*sys.argv[1:])"
)


def check_own_code(spec: RewardModelSpec, key: str) -> None:
    if not spec.trust_remote_code:
        return
    folder = locate(spec.model, spec.revision, key)
    config = read_json(folder / "config.json")
    name = auto_class_of(config)
    if name and (cause := _import_error(config["auto_map"][name], str(folder))):
        raise InputError(
            f"{key}={spec.model} has code that this Transformers cannot import ({cause}). Mend "
            f"it in a copy of the model, or serve the model with vLLM and set {key}.base_url."
        )


@cache  # once for all the cells of a sweep
def _import_error(reference: str, folder: str) -> str | None:
    """Try to import a model's class, and return the error if there is one.

    The import runs in a new process, since the driver may have imported Transformers without torch.
    """
    command = [sys.executable, "-P", "-c", _IMPORT, reference, folder]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    last_line = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
    return clip(last_line, 300) if done.returncode else None
