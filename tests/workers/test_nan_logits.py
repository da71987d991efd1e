"""NaN logits cost one sample its vote, and stop a run only if every sample has them."""

import asyncio

import numpy as np
import pytest

from manyvote.cluster.sampling.queue.blame import UNRELATED_REFUSALS, NaNWatch
from manyvote.jobs.errors import InputError
from manyvote.jobs.model.engine_config import EngineConfig
from manyvote.jobs.model.finding import find_model
from manyvote.jobs.results.diagnosis import Symptoms
from manyvote.jobs.sample import Prompt
from manyvote.jobs.store.manifest import read_manifest
from manyvote.jobs.store.run_folder import RunFolder
from manyvote.workers.batch_slots import BatchSlots
from manyvote.workers.engines.decoding.partial_sample import CapturedRows, PartialSample
from manyvote.workers.engines.decoding.stop_and_ban import stops_for
from manyvote.workers.engines.protocol import Settings
from manyvote.workers.messages import Assignment
from manyvote.workers.sampler import Sampler
from tests.jobs.results.runs import aggregated, build_run, says
from tests.workers.engines.truth import make_job


@pytest.mark.model
def test_a_sample_with_nan_logits_abstains_and_its_question_is_voted_on(tmp_path):
    job = make_job("transformers", sampling={"max_tokens": 1}, logits={"top_k": 1})
    stops = stops_for(find_model(EngineConfig.of(job)), 99)

    class Overflowing:
        capacity = 1

        async def generate(self, request):
            partial = PartialSample(request, stops(request.settings))
            partial.add(50, 1.0, CapturedRows(np.int32([[50, 50]]), np.float32([[np.nan] * 2])))
            return partial.finish()

    async def draw_one():
        folder, ended = build_run(tmp_path / "empty", [[says(1)]]), asyncio.Queue()
        manifest = read_manifest(folder)
        parts = BatchSlots(Overflowing()), Settings.of(job), RunFolder(folder), manifest.engine
        sampler = Sampler(*parts, lambda *end: ended.put_nowait(end))
        sampler.add([Assignment(Prompt(0, "q0", [20, 21]), [0], {})])
        draw, refusal = await ended.get()
        assert refusal is None and draw.unsaved(manifest.engine) is None
        return draw.sample

    void = asyncio.run(draw_one())
    folder = build_run(tmp_path / "run", [[void, void, says(7)]], ["7"])
    summary, (result,) = aggregated(folder)
    assert (result["answer_rules"][:2], result["error"]) == (["nan", "nan"], None)
    assert (summary["accuracy"], summary["endings"]["nan"], void.generated_tokens) == (1, 2, 1)
    (warning,) = summary["warnings"]
    assert "2 of 3 samples" in warning and "engine.args.dtype" in warning


def test_only_a_model_whose_every_sample_is_nan_stops_the_run():
    watch = NaNWatch()
    watch.add([(0, index) for index in range(99)], Symptoms(samples=99, nan=99))
    watch.check()  # one question proves nothing, unless it is the only one
    with pytest.raises(InputError, match=r"engine\.args\.dtype"):
        watch.check(questions=1)
    watch.add([(row, 0) for row in range(UNRELATED_REFUSALS)], Symptoms(samples=32, nan=32))
    with pytest.raises(InputError, match="NaN in every sample"):
        watch.check()
    watch.add([(1, 1)], Symptoms(samples=1))
    watch.check()
