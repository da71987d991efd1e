"""A LoRA adapter, and what its config says that an engine must make room for."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..errors import InputError
from ..spec import Job
from .files import fetch_weights, is_folder, locate, read_json, revision_of
from .weights import check_weights, matrix_shapes

_PEFT_RANK = 8  # PEFT's default
_EMBEDDINGS = ("lm_head", "model.embed_tokens")
_PLAIN_INITS = ("true", "false", "gaussian", "eva", "orthogonal")


@dataclass(frozen=True, slots=True)
class AdapterConfig:
    rank: int
    """The largest rank among the adapter's modules."""
    adapts_embeddings: bool
    changes_base: bool
    """Loading it may rewrite the base model's weights or layers, as with PiSSA and LoftQ."""


@dataclass(frozen=True, slots=True)
class Adapter:
    name: str
    revision: str | None = None

    @classmethod
    def of(cls, job: Job) -> Self | None:
        if job.lora and job.engine.traits.loads_weights:
            return cls(job.lora, job.lora_revision)
        return None

    def config(self) -> AdapterConfig:
        keys = read_json(locate(self.name, self.revision, "lora") / "adapter_config.json")
        if keys.get("peft_type") != "LORA":
            raise InputError(
                f"lora={self.name} is not a LoRA adapter: it has no adapter_config.json with "
                "peft_type LORA. Give what PEFT's save_pretrained wrote."
            )
        try:
            ranks = keys.get("r", _PEFT_RANK), *(keys.get("rank_pattern") or {}).values()
            return AdapterConfig(
                rank=max(map(int, ranks)),
                adapts_embeddings=_adapts_embeddings(keys.get("target_modules") or []),
                changes_base=bool(keys.get("layer_replication") or keys.get("kasa_config"))
                or str(keys.get("init_lora_weights", True)).lower() not in _PLAIN_INITS,
            )
        except (AttributeError, OverflowError, TypeError, ValueError, re.error) as error:
            raise InputError(
                f"The adapter_config.json of lora={self.name} is damaged ({error}). Give what "
                "PEFT's save_pretrained wrote."
            ) from None

    def checked_revision(self) -> str:
        """Return the revision that pins the adapter. Refuse anything but a whole LoRA adapter."""
        self.config()
        folder = locate(self.name, self.revision, "lora")
        if is_folder(self.name):
            check_weights(self.name, folder, "lora")
        return revision_of(self.name, folder, self.revision)

    def fetch(self) -> tuple[Path, str]:
        """Return the adapter's folder and its weights' revision, which may change at one path."""
        folder = fetch_weights(self.name, self.revision, "lora")
        pinned = self.revision if is_folder(self.name) else None
        return Path(os.path.abspath(folder)), pinned or revision_of(self.name, folder)

    def check_fits(self, folder: Path, model: Path) -> None:
        """Refuse the adapter of another model. vLLM would pad a narrower one, and sample on."""
        own, base = matrix_shapes(folder), matrix_shapes(model)
        for name in sorted(filter(lambda name: name.endswith(".lora_A.weight"), own)):
            module = name.removeprefix("base_model.model.").removesuffix(".lora_A.weight")
            lora_b, theirs = own.get(name.replace("lora_A", "lora_B")), base.get(f"{module}.weight")
            # A vocabulary may have been padded, and bitsandbytes packs a matrix into one column.
            if not lora_b or not theirs or 1 in theirs or module in _EMBEDDINGS:
                continue
            ours = [lora_b[0], own[name][1]]
            if sorted(ours) != sorted(theirs):  # GPT-2's matrices are transposed
                raise self.refusal(f"its {module} has the shape {ours}, and the model's {theirs}")

    def refusal(self, cause: str) -> InputError:
        cause = " ".join(cause.split())[:400].rstrip(".")
        return InputError(
            f"The engine cannot load lora={self.name} ({cause}). Check that it was trained on this "
            "model, or merge it into the model with PEFT's merge_and_unload."
        )


def _adapts_embeddings(targets: str | list[str]) -> bool:
    if isinstance(targets, str):
        return any(re.fullmatch(targets, name) for name in _EMBEDDINGS)
    return any("embed" in target or "lm_head" in target for target in targets)
