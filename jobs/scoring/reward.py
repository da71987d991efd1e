"""What a reward model is shown, and what its outputs mean. `workers/scorers/` runs it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..spec.sections.scores import RewardModelSpec
from .scorer import Inputs, Scorer, ScoringQuestion, ScoringSample


def reward_of(logits: Sequence[float], label: int | None) -> float:
    """Return a lone output as it is, or one of several as its log-odds against the rest."""
    if len(logits) == 1:
        return logits[0]
    others = list(logits)
    return others.pop(1 if label is None else label) - float(np.logaddexp.reduce(others))


def chat_of(spec: RewardModelSpec, inputs: Inputs) -> list[dict[str, str]]:
    system = [{"role": "system", "content": spec.system}] if spec.system else []
    return [
        *system,
        {"role": "user", "content": inputs["question"]},
        {"role": "assistant", "content": inputs["reply"]},
    ]


def auto_class_of(config: Mapping[str, Any]) -> str | None:
    """Return the Transformers class that loads the model's own code. None if it brings none."""
    classes = config.get("auto_map", ())
    if "AutoModelForSequenceClassification" in classes:
        return "AutoModelForSequenceClassification"
    is_qwen = "Qwen2ForRewardModel" in (config.get("architectures") or ())
    return "AutoModel" if is_qwen and "AutoModel" in classes else None


@dataclass(frozen=True)
class RewardScorer(Scorer):
    stored_kind = "RewardScorer"

    spec: RewardModelSpec
    """The model's revision is pinned, unless a server holds the model."""

    def settings(self) -> object:
        spec = self.spec
        model = (spec.model, spec.api) if spec.base_url else spec.revision
        settings = model, spec.label, spec.max_tokens
        return (*settings, spec.system) if spec.system else settings

    def inputs(
        self, question: ScoringQuestion, samples: Sequence[ScoringSample]
    ) -> list[Inputs | None]:
        asked = question.with_choices
        return [
            {"question": asked, "reply": sample.reply} if sample.reply else None
            for sample in samples
        ]
