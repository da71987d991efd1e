import json

from manyvote import open_run
from tests.deployed import command, write_job, write_recorded


def test_a_failed_cell_stops_no_other_and_running_again_draws_only_it(on_ray, tmp_path):
    write_recorded(tmp_path / "easy.jsonl", wrong={0})
    sweep = {"data.source": ["late.jsonl", "easy.jsonl"]}
    file = write_job(tmp_path / "sweep.yaml", "easy.jsonl", sweep=sweep)
    out = tmp_path / "out"

    checked = command("check", file)
    assert (checked.returncode, checked.stdout.count("cannot run")) == (2, 1)
    done = command("run", file, "--out", out)
    assert done.returncode == 2
    assert "late.jsonl does not exist" in done.stderr
    _, late, easy = (line.split() for line in done.stdout.splitlines())
    assert (late[0], late[-1], easy[0], easy[2]) == ("late", "failed", "easy", "95.0%")

    drawn = sorted((out / "easy/samples").iterdir())
    write_recorded(tmp_path / "late.jsonl", wrong={1, 2})
    done = command("run", file, "--out", out, "--json")
    assert done.returncode == 0, done.stderr
    table = json.loads(done.stdout)
    assert [row["accuracy"] for row in table["cells"]] == [0.9, 0.95]
    assert table == json.loads((out / "sweep.json").read_text())
    assert sorted((out / "easy/samples").iterdir()) == drawn
    assert open_run(out / "late").summary["samples"] == 60


def test_a_sweep_with_no_cell_that_can_run_writes_nothing(tmp_path):
    write_recorded(tmp_path / "data.jsonl")
    file = write_job(tmp_path / "sweep.yaml", "data.jsonl", sweep={"model": "none/step-*"})
    done = command("run", file, "--out", tmp_path / "out")
    assert done.returncode == 2
    assert "matches no folder" in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_sweep_keeps_its_folders_whatever_their_names_would_be_now(on_ray, tmp_path):
    for folder, wrong in (("a", {0}), ("b", {0, 1})):
        (tmp_path / folder).mkdir()
        write_recorded(tmp_path / folder / "final.jsonl", wrong=wrong)

    def accuracies(*sources):
        file = write_job(tmp_path / "sweep.yaml", sources[0], sweep={"data.source": sources})
        done = command("run", file, "--out", tmp_path / "out", "--json")
        assert done.returncode == 0, done.stderr
        return {row["cell"]: row["accuracy"] for row in json.loads(done.stdout)["cells"]}

    assert accuracies("a/final.jsonl") == {"final": 0.95}
    drawn = sorted((tmp_path / "out/final/samples").iterdir())
    assert accuracies("b/final.jsonl", "a/final.jsonl") == {"b-final": 0.9, "final": 0.95}
    assert sorted((tmp_path / "out/final/samples").iterdir()) == drawn
    assert open_run(tmp_path / "out/b-final").manifest.labels.benchmark == "b/final"
