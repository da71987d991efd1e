"""vLLM's processes: several ranks, their end, and why they fail to start."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import time

import psutil
import pytest
from filelock import Timeout

from manyvote.jobs.errors import InputError
from manyvote.jobs.model.engine_config import EngineConfig
from manyvote.workers.engines.vllm.start import turn_on_the_gpu
from tests.clusters import is_alive
from tests.devices import GPUS
from tests.workers.engines.truth import assert_captured, make_adapter, make_job, reference, requests

pytestmark = [pytest.mark.vllm, pytest.mark.model]

OWNER = """
import asyncio, pickle, sys
from manyvote.workers.engines import start_engine
from manyvote.jobs.model.finding import EngineConfig
from tests.workers.engines.truth import Prepared

async def main(folder):
    job, requests = pickle.loads(open(f"{folder}/in", "rb").read())
    engine = await Prepared.on(await start_engine(EngineConfig.of(job)), job)
    samples = await asyncio.gather(*map(engine.generate, requests))
    with open(f"{folder}/out", "wb") as file:
        pickle.dump((engine.facts, samples), file)
    print("drawn", flush=True)
    await asyncio.sleep(600)

asyncio.run(main(sys.argv[1]))
"""


@pytest.mark.skipif(GPUS == 1, reason="two ranks need two GPUs")
def test_two_ranks_capture_with_an_adapter_and_die_with_their_owner(run, tmp_path):
    adapter, asked = make_adapter(tmp_path / "adapter"), requests((9, 40), n=2)
    job = make_job(
        "vllm",
        args={"kv_cache_memory_bytes": 1 << 17},
        lora=str(adapter),
        sampling={"max_tokens": 200, "stop": ["a", "e"]},
        workers={"tensor_parallel_size": 2},
    )
    (tmp_path / "in").write_bytes(pickle.dumps((job, asked)))
    with subprocess.Popen([sys.executable, "-c", OWNER, tmp_path], stdout=subprocess.PIPE) as owner:
        try:
            assert b"drawn\n" in iter(owner.stdout.readline, b"")
            family = psutil.Process(owner.pid).children(recursive=True)
            engines = [process for process in family if "VLLM" in process.name().upper()]
            for process in engines:
                process.suspend()  # so that none can notice by itself
        finally:
            owner.kill()
    assert len(engines) == 3
    deadline = time.monotonic() + 20
    while (left := [p for p in family if is_alive(p)]) and time.monotonic() < deadline:
        time.sleep(0.1)
    for process in left:
        process.kill()
    assert not left
    facts, samples = pickle.loads((tmp_path / "out").read_bytes())
    assert facts.context <= 256 and f"only {facts.context} tokens" in facts.warnings[0]
    for request, sample in zip(asked, samples, strict=True):
        assert_captured(request, sample, reference(adapter=adapter))


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ({"max_num_seq": 4}, "Did you mean max_num_seqs"),
        ({"dtype": "float7"}, "float7"),
        ({"max_model_len": 10**6}, "greater than the derived max_model_len"),
        (
            {"kv_cache_memory_bytes": 1 << 18, "max_model_len": 512},
            "KV cache",
        ),  # found in the child
    ],
)
def test_a_wrong_argument_is_refused_with_its_real_cause(start, args, cause):
    with pytest.raises(InputError, match=cause):
        start(make_job("vllm", args=args))
    assert not multiprocessing.active_children()


def test_engines_that_share_a_gpu_start_in_turn(monkeypatch):
    def turn(device, gpus=0.5):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"test-{os.getpid()}-{device}")
        return turn_on_the_gpu(EngineConfig.of(make_job("vllm", workers={"gpus": gpus})))

    with turn(0), turn(1).acquire(blocking=False), turn(0, gpus=1), pytest.raises(Timeout):
        turn(0).acquire(blocking=False)
