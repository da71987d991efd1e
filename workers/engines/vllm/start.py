"""From a job to a running, tested `vllm` engine."""

from manyvote.jobs.checkpoint import fetch_weights
from manyvote.jobs.errors import InputError
from manyvote.jobs.model import resolve_model
from manyvote.jobs.spec import Job
from manyvote.workers.engines.choice import is_cpu_vllm
from manyvote.workers.engines.protocol import Engine, RequestError
from manyvote.workers.engines.rules import Rules
from manyvote.workers.engines.vllm.arguments import engine_arguments, set_environment


async def start(job: Job) -> Engine:
    assert job.model
    model, cpu = resolve_model(job), is_cpu_vllm()
    weights = fetch_weights(job.model, job.revision, "model")
    adapter = fetch_weights(job.lora, job.lora_revision, "lora") if job.lora else None
    set_environment(Rules(job.sampling, model, model.context), cpu)

    # These import vLLM, which reads the environment as it loads.
    from manyvote.workers.engines.vllm.engine import VllmEngine
    from manyvote.workers.engines.vllm.launch import Faults, launch, stop
    from manyvote.workers.engines.vllm.trial import draw_one, start_capture

    faults = Faults()
    llm = launch(engine_arguments(job, model, weights, adapter, cpu), faults)
    try:
        engine = VllmEngine(llm, faults, job, model, adapter)
        # What vLLM refuses in the job's settings, or its adapter, it would refuse every question.
        await draw_one(engine, model, job.sampling.model_copy(update={"max_tokens": 1}))
        capture, warnings = "off", []
        if k := job.logits.top_k:
            capture = "raw_logits" if await start_capture(engine, model, k) else "logprobs"
    except RequestError as error:
        stop(llm)
        raise InputError(f"{error} Check the job's sampling settings.") from error
    except BaseException:
        stop(llm)
        raise
    if capture == "logprobs":
        warnings.append(
            "Raw logits cannot be captured from this vLLM (the worker's log says why), so the run "
            "stores log-probabilities. For logits, use the version of manyvote[vllm]."
        )
    context = engine.rules.context or 0
    if context < min(model.context or 0, 2 * job.sampling.max_tokens):
        warnings.append(
            f"vLLM has memory for a context of only {context} tokens, which may cut samples short. "
            "Raise workers.tensor_parallel_size, or set engine.args.max_model_len."
        )
    engine.facts = engine.facts.model_copy(update={"capture": capture, "warnings": warnings})
    return engine
