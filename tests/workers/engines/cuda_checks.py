"""Our arguments through vLLM's real CUDA configuration, with the device stubbed.

Run by test_official_vllm.py, beside the official wheel and with stubbed_h100.py as a plug-in. The
models are configs without weights.
"""

import json
import shutil
from dataclasses import replace
from functools import reduce
from types import SimpleNamespace

import pytest
from transformers import AutoConfig
from vllm.v1.attention.backend import AttentionCGSupport
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.executor.multiproc_executor import MultiprocExecutor

from manyvote.jobs.errors import InputError
from manyvote.jobs.model.engine_config import EngineConfig, Meeting
from manyvote.jobs.model.finding import resolve_model
from manyvote.jobs.spec import Job
from manyvote.workers.engines.vllm import launch
from manyvote.workers.engines.vllm.arguments import engine_arguments
from manyvote.workers.engines.vllm.engine import cache_bytes_a_token
from manyvote.workers.engines.vllm.speculation.arguments import (
    why_not_by_default,
    with_drafts,
    without_drafts,
)
from manyvote.workers.engines.vllm.speculation.scheduler import schedule_drafts
from manyvote.workers.engines.vllm.worker_extension import ManyProcesses
from tests.models import tiny_llama
from tests.official_vllm import plan_kv_cache

FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"}
FAMILIES = {
    "llama": ("llama", "LlamaForCausalLM", None),
    "qwen3": ("qwen3", "Qwen3ForCausalLM", None),
    "mistral": ("mistral", "MistralForCausalLM", None),
    "gpt-oss": ("gpt_oss", "GptOssForCausalLM", {"quant_method": "mxfp4"}),
    "gemma3": ("gemma3", "Gemma3ForConditionalGeneration", None),
    "qwen3-moe-fp8": ("qwen3_moe", "Qwen3MoeForCausalLM", FP8),
    "qwen2-awq": ("qwen2", "Qwen2ForCausalLM", AWQ),
    "qwen3.5": ("qwen3_5", "Qwen3_5ForConditionalGeneration", None),
    "deepseek": ("deepseek_v3", "DeepseekV3ForCausalLM", FP8),
    "nemotron-h": ("nemotron_h", "NemotronHForCausalLM", None),
}
HYBRIDS = ("qwen3.5", "nemotron-h")


@pytest.fixture
def arguments_of(tmp_path):
    def arguments_of(family, sharing=1, meeting=None, **sections):
        kind, architecture, quantization = FAMILIES[family]
        more = {"quantization_config": quantization} if quantization else {}
        more |= {"num_nextn_predict_layers": 1} if family == "deepseek" else {}
        config = AutoConfig.for_model(kind, architectures=[architecture], dtype="bfloat16", **more)
        shutil.copytree(tiny_llama(), tmp_path, dirs_exist_ok=True)
        config.save_pretrained(tmp_path)
        engine = {"name": "vllm", "args": sections.pop("args", {})}
        job = Job(model=str(tmp_path), data={"source": "unused"}, engine=engine, **sections)
        shared = reduce(EngineConfig.widened, [EngineConfig.of(job)] * sharing)
        return engine_arguments(
            replace(shared, meeting=meeting), resolve_model(job), tmp_path, False
        )

    return arguments_of


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gets_the_whole_gpu_large_batches_and_cuda_graphs(arguments_of, family):
    config = launch.configure(arguments_of(family))
    model, cache, scheduler = config.model_config, config.cache_config, config.scheduler_config
    assert config.device_config.device_type == "cuda" and launch.is_measured(config)
    assert cache.enable_extensible_kv_cache and cache.resolved_gpu_memory_utilization == 1
    assert scheduler.max_num_seqs == (256 if family in HYBRIDS else 1024)
    assert scheduler.max_num_batched_tokens == 16_384 and scheduler.async_scheduling
    assert config.compilation_config.cudagraph_mode.has_full_cudagraphs()
    assert bool(model.quantization) == bool(FAMILIES[family][2])
    assert model.max_model_len >= 2048 and cache_bytes_a_token(model) > 1000
    assert not model.is_mm_prefix_lm
    if model.multimodal_config:
        assert model.multimodal_config.get_limit_per_prompt("image") == 0
    assert "cpu" not in config.parallel_config.worker_extension_cls


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_drafts_by_default_and_keeps_its_cuda_graphs_without_drafts(arguments_of, family):
    plain = launch.configure(arguments := arguments_of(family))
    job = Job(model=arguments["model"], data={"source": "unused"})
    assert bool(why_not_by_default(EngineConfig.of(job), plain, True)) == (family in HYBRIDS)
    config = launch.configure(with_drafts(arguments, "auto", plain))
    schedule_drafts(config, "auto")
    assert config.speculative_config.custom_method == "manyvote_siblings"
    assert issubclass(config.scheduler_config.get_scheduler_cls(), AsyncScheduler)
    assert config.compilation_config.cudagraph_mode == plain.compilation_config.cudagraph_mode
    sequences = plain.scheduler_config.max_num_seqs
    assert config.scheduler_config.max_num_seqs == sequences
    graphs = config.get_decode_cudagraph_query_lens(4)
    assert graphs == {4: min(256, sequences - 2), 2: min(512, sequences - 1), 1: sequences}


def test_a_latent_cache_is_counted_at_its_size_and_an_mtp_head_drafts(arguments_of):
    plain = launch.configure(arguments := arguments_of("deepseek"))
    assert cache_bytes_a_token(plain.model_config) == 61 * (512 + 64) * 2
    assert (
        launch.configure(with_drafts(arguments, "model", plain)).speculative_config.method == "mtp"
    )


def test_the_drafter_takes_settings_such_as_sharing_rows_by_odds(arguments_of):
    given = {"enable_adaptive_verification": True, "num_speculative_tokens": 5}
    arguments = arguments_of("qwen3", args={"speculative_config": given})
    plain = launch.configure(without_drafts(arguments))
    drafter = launch.configure(with_drafts(arguments, "siblings", plain)).speculative_config
    assert drafter.enable_adaptive_verification and drafter.num_speculative_tokens == 5
    assert drafter.custom_method == "manyvote_siblings"


def test_only_a_thinking_budget_turns_trace_replay_on(arguments_of):
    for sampling in ({}, {"thinking_budget": 0}):
        config = launch.configure(arguments_of("qwen3", sampling=sampling))
        assert config.model_config.enable_trace_replay == bool(sampling)
        assert config.scheduler_config.policy == ("priority" if sampling else "fcfs")
        assert config.scheduler_config.async_scheduling


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32_768}
YARN |= {"rope_theta": 1_000_000}
LONGROPE = {"rope_type": "longrope", "short_factor": [1] * 48, "long_factor": [2] * 48}


@pytest.mark.parametrize(
    ("kind", "keys", "overrides", "context"),
    [
        ("Phi3", {"max_position_embeddings": 131_072, "rope_parameters": LONGROPE}, {}, 4096),
        ("Qwen3", {"max_position_embeddings": 40_960, "rope_parameters": YARN}, {}, 40_960),
        ("Qwen3", {}, {"max_position_embeddings": 131_072, "rope_parameters": YARN}, 131_072),
        ("Llama", {"rope_parameters": {"rope_type": "linear", "factor": 2.0}}, {}, 4096),
    ],
)
def test_our_context_is_the_one_that_vllm_takes(tmp_path, kind, keys, overrides, context):
    shutil.copytree(tiny_llama(), tmp_path, dirs_exist_ok=True)
    named = {"architectures": [f"{kind}ForCausalLM"], "dtype": "bfloat16"}
    AutoConfig.for_model(kind.lower(), **named, **keys).save_pretrained(tmp_path)
    engine = {"name": "vllm", "args": {"hf_overrides": overrides}}
    job = Job(model=str(tmp_path), data={"source": "unused"}, engine=engine)
    model = resolve_model(job)
    config = launch.configure(engine_arguments(EngineConfig.of(job), model, tmp_path, False))
    assert model.context == config.model_config.max_model_len == context


def test_half_a_gpu_with_adapters(arguments_of, tmp_path):
    def configured(targets, **sections):
        keys = {"peft_type": "LORA", "r": 20, "target_modules": targets}
        (adapter / "adapter_config.json").write_text(json.dumps(keys))
        return launch.configure(arguments_of("qwen3", 3, lora=str(adapter), **sections))

    (adapter := tmp_path / "adapter").mkdir()
    config = configured(["q_proj"], workers={"gpus": 0.5})
    assert 0.45 < config.cache_config.gpu_memory_utilization < 0.5
    lora = config.lora_config
    assert (lora.max_lora_rank, lora.max_loras, lora.enable_embedding_modules) == (32, 3, False)
    assert lora.max_cpu_loras >= 16
    lora = configured(["lm_head"], args={"max_cpu_loras": 2, "max_lora_rank": 64}).lora_config
    assert (lora.max_lora_rank, lora.max_loras, lora.enable_embedding_modules) == (64, 2, True)


def test_ranks_are_started_by_a_thread_that_stays(arguments_of):
    config = launch.configure(arguments_of("qwen3", workers={"tensor_parallel_size": 2}))
    assert config.parallel_config.distributed_executor_backend == "mp"
    executor = SimpleNamespace(local_world_size=2, parallel_config=SimpleNamespace(numa_bind=False))
    assert MultiprocExecutor._can_start_workers_concurrently(executor, None)
    assert not ManyProcesses._can_start_workers_concurrently(executor, None)


@pytest.mark.parametrize(("width", "stages"), [(16, 1), (8, 2)])
@pytest.mark.parametrize("node_rank", [0, 1])
def test_deepseek_v3_on_two_nodes_of_eight_gpus(arguments_of, width, stages, node_rank):
    meeting = Meeting(2, "127.0.0.1", 1, seed=5, node_rank=node_rank, own_host="127.0.0.1")
    workers = {"tensor_parallel_size": width, "pipeline_parallel_size": stages}
    config = launch.configure(arguments := arguments_of("deepseek", 1, meeting, workers=workers))
    parallel, model = config.parallel_config, config.model_config
    assert (model.hf_config.n_routed_experts, model.hf_config.num_hidden_layers) == (256, 61)
    assert (parallel.world_size, parallel.local_world_size, parallel.nnodes) == (16, 8, 2)
    assert (parallel.node_rank, parallel.distributed_executor_backend) == (node_rank, "mp")
    assert parallel.enable_expert_parallel and parallel.decode_context_parallel_size == 8
    assert model.use_mla and model.seed == 5 and launch.is_measured(config)
    assert config.scheduler_config.async_scheduling
    job = Job(model=arguments["model"], data={"source": "unused"})
    assert why_not_by_default(EngineConfig.of(job), config, True)


def test_a_mixture_on_few_gpus_keeps_its_experts_whole_and_the_jobs_own_split_stands(arguments_of):
    def parallel(family, size, **args):
        arguments = arguments_of(family, workers={"tensor_parallel_size": size}, args=args)
        return launch.configure(arguments).parallel_config

    assert not parallel("gpt-oss", 2).enable_expert_parallel
    assert parallel("qwen3-moe-fp8", 8).enable_expert_parallel
    own = parallel("deepseek", 8, enable_expert_parallel=False, decode_context_parallel_size=2)
    assert (own.enable_expert_parallel, own.decode_context_parallel_size) == (False, 2)


def test_a_hybrid_whose_states_do_not_fit_starts_again_with_fewer(arguments_of):
    def check(arguments, blocks=100):
        config = launch.configure(arguments)
        cache = SimpleNamespace(has_mamba_layers=True, num_blocks=blocks)
        config.compilation_config.resolve_cudagraph_mode_and_sizes(
            AttentionCGSupport.ALWAYS, None, 1, cache, config.scheduler_config.max_num_seqs
        )

    ours = arguments_of("qwen3.5")
    check(ours, blocks=355)  # what a model of 27B leaves of an H100
    with pytest.raises(ValueError) as refusal:
        check(ours)
    check(launch.with_fewer_sequences(ours, str(refusal.value)))
    theirs = arguments_of("qwen3.5", args={"max_num_seqs": 512})
    assert launch.configure(theirs).scheduler_config.max_num_seqs == 512
    assert not launch.with_fewer_sequences(theirs, str(refusal.value))


@pytest.mark.parametrize("args", [{}, {"max_model_len": 30_000}, {"kv_cache_memory_bytes": 1000}])
def test_a_gpu_without_memory_for_a_cache_is_that_workers_fault_alone(arguments_of, args):
    config = launch.configure(arguments_of("qwen3", args=args))
    with pytest.raises(ValueError) as refusal:
        plan_kv_cache(config, 1000)
    error = launch.failure(f"ValueError: {refusal.value}", launch.is_measured(config))
    assert isinstance(error, InputError) == ("kv_cache_memory_bytes" in args)
