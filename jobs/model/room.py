"""Whether a model's weights leave its GPUs room for the KV cache, which sets the batch size."""

import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from ..formatting import counted
from ..spec import Job
from .config import PlainConfig
from .files import locate, read_json, weight_files

_USUAL_GPU_BYTES = 80 << 30
_MOST_FOR_WEIGHTS = 0.5
_SIZES = (2, 4, 8)


def tensor_parallel_advice(job: Job, gpu_bytes: int | None) -> str | None:
    """Advise more GPUs for each worker, if the weights take over half of those that it has.

    Without `gpu_bytes`, the GPUs are taken to be the usual ones.
    """
    if job.engine.name != "vllm" or not job.model or job.engine.args.get("quantization"):
        return None
    folder, size = locate(job.model, job.revision, "model"), job.workers.tensor_parallel_size
    config = PlainConfig(read_json(folder / "config.json"))
    weights, each = _weight_bytes(job.model, folder, config), gpu_bytes or _USUAL_GPU_BYTES
    if (share := weights / (size * each)) <= _MOST_FOR_WEIGHTS:
        return None
    heads = getattr(config.get_text_config(), "num_attention_heads", None) or _SIZES[-1]
    if not (larger := [other for other in _SIZES if other > size and heads % other == 0]):
        return None
    best = next((n for n in larger if weights <= _MOST_FOR_WEIGHTS * n * each), larger[-1])
    gpus = f"{counted(size, 'GPU')} of {each / 2**30:.0f} GiB"
    effect = "so they do not fit" if share >= 1 else "which leaves little room for the KV cache"
    return (
        f"The weights ({weights / 2**30:.0f} GiB) would take {share:.0%} of {gpus}, {effect}. With "
        f"workers.tensor_parallel_size={best} they take {weights / (best * each):.0%}, and each "
        "GPU holds a larger batch."
    )


def local_gpu_bytes() -> int | None:
    """Return the memory of this machine's smallest GPU, if it has one."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    listed = subprocess.run(query, capture_output=True, text=True).stdout.split()
    return min((int(mebibytes) << 20 for mebibytes in listed if mebibytes.isdigit()), default=None)


def _weight_bytes(name: str, folder: Path, config: PlainConfig) -> float:
    """A hub model's index gives the size before any weights are downloaded."""
    indexes = map(read_json, sorted(folder.glob("*.index.json")))
    size = next((index.get("metadata", {}).get("total_size") for index in indexes), None)
    with suppress(InputError):
        size = size or sum(path.stat().st_size for path in weight_files(name, folder, "model"))
    is_halved = "float32" in (getattr(config, key, None) for key in ("dtype", "torch_dtype"))
    return float(size or 0) / (2 if is_halved else 1)  # vLLM loads 16 bits on a GPU
