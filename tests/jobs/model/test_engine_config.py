import json
from functools import reduce
from itertools import permutations

import pytest

from manyvote.jobs.errors import InputError
from manyvote.jobs.model.adapter import Adapter
from manyvote.jobs.model.engine_config import EngineConfig
from manyvote.jobs.spec import Job


@pytest.fixture
def config(tmp_path):
    def config(adapter=None, name="vllm", args=None, **sections):
        if adapter is not None:
            (folder := tmp_path / str(len([*tmp_path.iterdir()]))).mkdir()
            (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"} | adapter))
            sections["lora"] = str(folder)
        usual = {
            "model": "m",
            "data": {"source": "d"},
            "engine": {"name": name, "args": args or {}},
        }
        return EngineConfig.of(Job.model_validate(usual | sections))

    return config


def test_widening_serves_every_job_in_whatever_order(config):
    configs = [
        config(logits={"top_k": 50}),
        config({"r": 4, "rank_pattern": {"q_proj": 24}}),
        config({"r": 8, "target_modules": ["lm_head"]}),
        config(sampling={"bad_words": ["x" * 600]}),
    ]
    for one, other in permutations(configs, 2):
        assert not one.serves(other)
    for order in permutations(configs):
        wide = reduce(EngineConfig.widened, order)
        assert all(map(wide.serves, configs))
        assert (wide.lora_rank, wide.max_loras, wide.max_logprobs) == (32, 2, 50)
        assert wide.features == {"capture", "bans"}


def test_a_warm_engine_serves_the_base_and_adapters_of_no_higher_rank(config):
    warm = config({"r": 12})
    assert warm.serves(config()) and warm.serves(config({"r": 16}))
    assert not warm.serves(config({"r": 17})) and not config().serves(warm)
    assert config().widened(config()) == config() and config().lora_rank is None
    assert config(name="transformers").serves(config({"r": 64}, "transformers"))


def test_engine_arguments_can_make_room_ahead(config):
    args = {"enable_lora": True, "max_lora_rank": 64}
    assert config(args=args).serves(config({"r": 64}, args=args))


@pytest.mark.parametrize(("rank", "slots"), [(8, 8), (32, 4), (256, 2)])
def test_many_adapters_get_fewer_slots_the_larger_they_are(config, rank, slots):
    assert reduce(EngineConfig.widened, [config({"r": rank})] * 200).max_loras == slots


@pytest.mark.parametrize(
    "other",
    [
        {"model": "other"},
        {"revision": "abc"},
        {"name": "transformers"},
        {"args": {"dtype": "half"}},
        {"workers": {"gpus": 0.5}},
        {"workers": {"tensor_parallel_size": 2}},
        {"adapter": {"r": 1024}},
    ],
)
def test_jobs_that_need_different_engines_share_none(config, other):
    one, two = config({}), config(**other)
    assert one.widened(two) is None and not one.serves(two) and not two.serves(one)


@pytest.mark.parametrize("keys", [{"r": "many"}, {"rank_pattern": [4]}, {"target_modules": "("}])
def test_a_damaged_adapter_is_left_for_the_check_to_name(config, tmp_path, keys):
    assert config(keys) == config(lora="./not-there/*") == config()
    with pytest.raises(InputError, match="is damaged"):
        Adapter(str(tmp_path / "0")).checked_revision()
