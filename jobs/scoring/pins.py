"""The versions of the functions and models that score a job, found before any is loaded."""

from pathlib import Path

from ..errors import InputError
from ..model.engine_config import EngineConfig
from ..model.files import fetch_files, is_folder, locate, read_json, revision_of
from ..model.finding import find_model
from ..spec import Job
from ..spec.sections.scores import RewardModelSpec
from ..store.verdicts import CHOICE
from .code.programs import ProgramScorer
from .functions import is_absent, version_of
from .judges.jobs import judge_job
from .reward import auto_class_of
from .scorers import Pins, job_scorers, pin_name, prompt_pin

_ACEMATH_SYSTEM = r"Please reason step by step, and check your final answer within \boxed{}."


def resolve_scorers(job: Job, earlier: Pins, gold_column: str | None) -> dict[str, str]:
    """Return the job's pins.

    Refuse what cannot score, may not run, or would show the vote a gold.
    """
    pins, used = _pins(job, earlier), {job.vote_score, job.best_score, job.vote.pool_by, CHOICE}
    for scorer in job_scorers(job, pins, gold_column):
        if isinstance(scorer, ProgramScorer) and not job.answers.execute:
            raise InputError(
                "answers.kind=code runs the model's programs, in a sandbox. To allow that, add "
                "answers.execute=true."
            )
        if scorer.sees_gold and scorer.name in used:
            raise InputError(
                f"{scorer.title} sees the gold or the tests, so the vote cannot use it. Take them "
                "out of its arguments or its prompt, or make it answers.grader."
            )
    return pins


def _pins(job: Job, earlier: Pins) -> dict[str, str]:
    """Return the version of each function and model.

    A hub model stays at the commit that the run first used. What this machine lacks keeps its
    version, since every score may be stored already.
    """
    pins = {}
    for key, reference in job.functions.items():
        name = f"{key}={reference}"
        try:
            pins[name] = version_of(reference, key)
        except InputError:
            if name not in earlier or not is_absent(reference):
                raise
            pins[name] = earlier[name]

    def is_known(model: str, revision: str | None) -> bool:
        if (name := pin_name(model, revision)) in earlier and not is_folder(model):
            pins[name] = earlier[name]
        return name in pins

    for key, spec in job.judges.items():
        child = judge_job(job, spec, key)
        model, revision = str(child.model), child.revision
        is_own = revision and revision == job.revision
        if child.engine.traits.loads_weights and not is_own and not is_known(model, revision):
            stored = earlier.get(pin_name(model, revision), revision)  # kept while it fits a folder
            child = child.model_copy(update={"revision": stored})
            try:
                pins[pin_name(model, revision)] = str(find_model(EngineConfig.of(child)).revision)
            except InputError as error:
                raise InputError(f"{key}: {error}") from None
    for name, score in job.scores.items():
        reward = score.reward_model
        if reward and not reward.base_url and not is_known(reward.model, reward.revision):
            pins[pin_name(reward.model, reward.revision)] = _classifier(
                reward, f"scores.{name}.reward_model", earlier
            )
        if reward and (system := _trained_system(reward, earlier)):
            pins[prompt_pin(reward.model)] = system
    embedder = job.vote.embedding_model if job.vote.method == "similarity" else None
    if embedder and not is_known(embedder, None):
        folder = locate(embedder, None, "vote.embedding_model")
        pins[embedder] = revision_of(embedder, folder, earlier.get(embedder))
        if prompt := _default_prompt(embedder, folder):
            pins[prompt_pin(embedder)] = prompt
    elif embedder and prompt_pin(embedder) in earlier:
        pins[prompt_pin(embedder)] = earlier[prompt_pin(embedder)]
    return pins


def _trained_system(spec: RewardModelSpec, earlier: Pins) -> str | None:
    """Return the system message from a model's card. A run that began without it gets none."""
    if pin_name(spec.model, spec.revision) in earlier:
        return earlier.get(prompt_pin(spec.model))
    return _ACEMATH_SYSTEM if "acemath" in spec.model.lower() else None


def _default_prompt(embedder: str, folder: Path) -> str | None:
    name = "config_sentence_transformers.json"
    fetch_files(embedder, folder, [name], "vote.embedding_model")
    config = read_json(folder / name)
    prompts: dict[str | None, str] = config.get("prompts") or {}
    return prompts.get(config.get("default_prompt_name"))


def _classifier(spec: RewardModelSpec, key: str, earlier: Pins) -> str:
    folder = locate(spec.model, spec.revision, key)
    config = read_json(folder / "config.json")
    kinds, outputs = config.get("architectures") or (), len(config.get("id2label") or "01")
    has_code = auto_class_of(config) is not None
    if not has_code and not any(kind.endswith("ForSequenceClassification") for kind in kinds):
        raise InputError(
            f"{key}={spec.model} is not a sequence classifier (it is {kinds or 'no model'}), so "
            "its scores would be random. Give a reward model, or ask this one as a judge."
        )
    if has_code and not spec.trust_remote_code:
        raise InputError(
            f"{key}={spec.model} runs code of its own. If you trust it, add "
            f"{key}.trust_remote_code=true."
        )
    if (outputs > 2 and spec.label is None) or (spec.label or 0) >= outputs:
        raise InputError(
            f"{key}={spec.model} has the outputs {config.get('id2label', [0, 1])}. Set {key}.label "
            "to the number of the one that means good."
        )
    return revision_of(spec.model, folder, earlier.get(pin_name(spec.model, spec.revision)))
