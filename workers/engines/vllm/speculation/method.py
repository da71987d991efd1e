"""Importing this registers the sibling drafter with vLLM 0.35."""

from vllm.v1.worker.gpu.spec_decode.speculator_config import register_speculative_method
from vllm.v1.worker.gpu.spec_decode.suffix.config import SuffixSpeculatorConfig

METHOD = "manyvote_siblings"


class SiblingsConfig(SuffixSpeculatorConfig):  # type: ignore[misc]
    speculator_class = f"{__package__}.speculator.SiblingSpeculator"
    prefer_dense_token_history = False  # only a step's own tokens are read


register_speculative_method(METHOD, SiblingsConfig)
