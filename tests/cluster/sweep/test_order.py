import json

from manyvote.cluster.sweep.grid import load_grid
from manyvote.cluster.sweep.order import order_cells
from manyvote.jobs.model.engine_config import EngineConfig


def ordered(folder, axes, **keys):
    job = {"model": "a/m", "data": {"source": "q.csv"}, "engine": {"name": "vllm"}, **keys}
    (folder / "sweep.json").write_text(json.dumps(job | {"sweep": axes}))
    cells = load_grid(str(folder / "sweep.json")).cells()
    return order_cells((cell, EngineConfig.of(cell.job)) for cell in cells)


def names(families):
    return [([c.name for c in f.drawing], [c.name for c in f.covered]) for f in families]


def test_cells_go_model_by_model_on_an_engine_that_is_wide_enough_for_all(tmp_path):
    families = ordered(tmp_path, {"logits.top_k": [5, 50], "model": ["a/m", "a/n"]})
    assert [(f.drawing[0].job.model, f.engine.max_logprobs) for f in families] == [
        *[("a/m", 50)] * 2,
        *[("a/n", 50)] * 2,
    ]
    assert families[0].engine is families[1].engine


def test_an_adapter_takes_one_slot_and_its_cells_follow_one_another(tmp_path):
    for name, rank in (("x", 8), ("y", 32)):
        (tmp_path / name).mkdir()
        config = {"peft_type": "LORA", "r": rank}
        (tmp_path / name / "adapter_config.json").write_text(json.dumps(config))
    families = ordered(tmp_path, {"sampling.seed": [1, 2], "lora": [None, "x", "y"]})
    assert [f.drawing[0].name[-1] for f in families] == list("llxxyy")
    assert {(f.engine.lora_rank, f.engine.max_loras) for f in families} == {(32, 2)}


def test_the_largest_full_vote_draws_and_only_what_it_may_not_cover_holds_the_engine(tmp_path):
    cases = [
        {"name": "small", "sampling.n": 2},
        {"name": "auto", "sampling.n": 64, "stopping.rule": "auto"},
        {"name": "same", "sampling.n": 64, "stopping.rule": "auto", "vote.method": "length"},
        {"name": "few", "sampling.n": 16, "data.limit": 5},
        {"name": "large", "sampling.n": 8},
        {"name": "hot", "sampling.n": 2, "sampling.temperature": 2},
    ]
    assert names(ordered(tmp_path, {"cases": cases})) == [
        (["few", "large", "auto"], ["small", "same"]),
        (["hot"], []),
    ]


def test_beams_of_another_width_and_unseeded_repeats_share_nothing(tmp_path):
    beams = ordered(tmp_path, {"sampling.n": [2, 4]}, sampling={"use_beam_search": True})
    assert names(beams) == [(["n-2"], []), (["n-4"], [])]
    axes = {"cases": [{"name": "a"}, {"name": "b"}], "sampling.n": [2, 4]}
    assert names(ordered(tmp_path, axes, sampling={"seed": None})) == [
        (["a_n-4"], ["a_n-2"]),
        (["b_n-4"], ["b_n-2"]),
    ]
