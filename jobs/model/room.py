"""Whether a model's weights leave its GPUs room for the KV cache, which sets the batch size."""

import math
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from ..errors import InputError
from ..formatting import counted
from ..spec import Job
from ..spec.sections.workers import USUAL_NODE_GPUS
from .config import PlainConfig
from .engine_config import EngineConfig
from .files import locate, read_json, weight_files
from .splitting import CONTEXT_SPLIT, Shape, split_arguments

_USUAL_GPU_BYTES = 80 << 30
_MOST_FOR_WEIGHTS = 0.5
_WIDTHS, _STAGES = (1, 2, 4, 8), (2, 3, 4, 6, 8)


def split_advice(job: Job, gpu_bytes: int | None) -> str | None:
    """Advise more GPUs for each worker, if the weights take over half of its GPU memory.

    Otherwise say whether its GPUs repeat the KV cache. Without `gpu_bytes`, a GPU of the usual size
    is assumed.
    """
    if job.engine.name != "vllm" or not job.model or job.engine.args.get("quantization"):
        return None
    folder, size = locate(job.model, job.revision, "model"), job.workers.ranks
    config = PlainConfig(read_json(folder / "config.json"))
    shape = Shape.of(config.get_text_config())
    weights, each = _weight_bytes(job.model, folder, config), gpu_bytes or _USUAL_GPU_BYTES
    if (share := weights / (size * each)) <= _MOST_FOR_WEIGHTS:
        return _repeated_cache(job, shape)
    widths = [width for width in _WIDTHS if shape.takes(width)]
    layouts = [(width, 1) for width in widths] + [(widths[-1], stages) for stages in _STAGES]
    if not (larger := [(width, stages) for width, stages in layouts if width * stages > size]):
        return None
    roomy = (pair for pair in larger if weights <= _MOST_FOR_WEIGHTS * math.prod(pair) * each)
    width, stages = next(roomy, larger[-1])
    better = f"workers.tensor_parallel_size={width}"
    if stages > 1 or job.workers.pipeline_parallel_size > 1:
        better += f" workers.pipeline_parallel_size={stages}"
    gpus = f"{counted(size, 'GPU')} of {each / 2**30:.0f} GiB"
    effect = "so they do not fit" if share >= 1 else "which leaves little room for the KV cache"
    return (
        f"The weights ({weights / 2**30:.0f} GiB) would take {share:.0%} of {gpus}, {effect}. With "
        f"{better} they take {weights / (width * stages * each):.0%}, and each GPU holds a larger "
        "batch."
    )


def _repeated_cache(job: Job, shape: Shape) -> str | None:
    engine, size = EngineConfig.of(job), job.workers.tensor_parallel_size
    split = max(n for n in shape.context_splits(size) if n <= USUAL_NODE_GPUS)
    is_settled = CONTEXT_SPLIT in split_arguments(engine, shape, size) | engine.args
    if split == 1 or is_settled or not shape.is_plain:
        return None
    return (
        f"{shape.cache_copies(size)} GPUs hold each part of the KV cache. With engine.args."
        f"{CONTEXT_SPLIT}={split} they divide it, and hold {split} times the tokens."
    )


def local_gpu_bytes() -> int | None:
    """Return the memory of this machine's smallest GPU, if it has one."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    listed = subprocess.run(query, capture_output=True, text=True).stdout.split()
    return min((int(mebibytes) << 20 for mebibytes in listed if mebibytes.isdigit()), default=None)


def _weight_bytes(name: str, folder: Path, config: PlainConfig) -> float:
    """Return the weights' size. A hub model's index gives it before they are downloaded."""
    indexes = map(read_json, sorted(folder.glob("*.index.json")))
    size = next((index.get("metadata", {}).get("total_size") for index in indexes), None)
    with suppress(InputError):
        size = size or sum(path.stat().st_size for path in weight_files(name, folder, "model"))
    is_halved = "float32" in (getattr(config, key, None) for key in ("dtype", "torch_dtype"))
    return float(size or 0) / (2 if is_halved else 1)  # vLLM loads 16 bits on a GPU
