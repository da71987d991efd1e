"""Tiny random models with a real tokenizer and chat template, built once and kept on disk."""

import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any

from filelock import FileLock

from manyvote.jobs.checkpoint import locate

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = Path(tempfile.gettempdir()) / "manyvote-test-models-1"


def tiny_llama(layers: int = 1, seed: int = 0, **config: Any) -> Path:
    """A random Llama's folder: 49,152 tokens, a context of 1,024, float32. Do not change it.

    Its weights are large enough that logits depend clearly on the whole context.
    """
    name = f"llama-{layers}-{seed}" + (f"-{zlib.crc32(repr(config).encode()):x}" if config else "")
    folder = CACHE / name
    CACHE.mkdir(exist_ok=True)
    with FileLock(CACHE / f"{name}.lock"):
        if not folder.exists():
            _build(Path(tempfile.mkdtemp(dir=CACHE)), layers, seed, config).rename(folder)
    return folder


def _build(folder: Path, layers: int, seed: int, config: dict[str, Any]) -> Path:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    shape = {
        "vocab_size": 49152,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "max_position_embeddings": 1024,
        "initializer_range": 0.2,
        "tie_word_embeddings": True,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        LlamaForCausalLM(LlamaConfig(**shape | config)).save_pretrained(folder)
    source = locate(TOKENIZER, None, "model")
    for file in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        shutil.copyfile(source / file, folder / file)
    return folder
