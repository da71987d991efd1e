"""Tiny random models with a real vocabulary and a chat template, built once and kept on disk."""

import tempfile
import zlib
from pathlib import Path
from typing import Any

from filelock import FileLock

from manyvote.jobs.model.files import locate

HUB_MODEL = "openai-community/gpt2"
CACHE = Path(tempfile.gettempdir()) / "manyvote-test-models-2"
VOCAB_SIZE = 49_152
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|spare_1|>", "<|spare_2|>"]
CHAT_TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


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


def tiny_adapter(folder: Path, base: Path | None = None, seed: int = 0, **config: Any) -> Path:
    """Saves a random LoRA adapter of `base` (default: `tiny_llama()`) that changes its tokens.

    `config` goes to PEFT's `LoraConfig`; the rank `r` is 4 unless given.
    """
    import torch
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    usual = {"r": 4, "target_modules": ["q_proj", "v_proj"]}
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_pretrained(base or tiny_llama())
        model = get_peft_model(model, LoraConfig(**usual | config))
        for weights in model.parameters():
            if weights.requires_grad:
                weights += 0.1 * torch.randn_like(weights)
    model.save_pretrained(folder)
    return folder


def _build(folder: Path, layers: int, seed: int, config: dict[str, Any]) -> Path:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    shape = {
        "vocab_size": VOCAB_SIZE,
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
    _save_tokenizer(folder)
    return folder


def _save_tokenizer(folder: Path) -> None:
    """GPT-2's commonest tokens, after the special tokens of a chat model."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    vocab, merges = models.BPE.read_file(
        *(str(locate(HUB_MODEL, None, "model") / file) for file in ("vocab.json", "merges.txt"))
    )
    tokens = [*SPECIAL_TOKENS, *sorted(vocab, key=vocab.get)][:VOCAB_SIZE]
    ids = {token: index for index, token in enumerate(tokens)}
    backend = Tokenizer(models.BPE(ids, [pair for pair in merges if "".join(pair) in ids]))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL_TOKENS)
    PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<|im_start|>",
        eos_token="<|im_end|>",
        chat_template=CHAT_TEMPLATE,
    ).save_pretrained(folder)
