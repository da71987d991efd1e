"""Which earlier runs a tick may reuse, and may be gated against."""

import pytest

from manyvote import InputError
from manyvote.cluster.schedule.due import _fixed_baseline, _gate
from manyvote.cluster.schedule.past import PastRun, baseline_and_anchor, last_run
from manyvote.cluster.sweep.grid import Cell
from manyvote.jobs.results.comparison.regression import GATE_FILE, GateSpec, gate_verdict
from manyvote.jobs.spec.labels import labels_of
from manyvote.jobs.store.errors import NOT_RECORDED
from tests.jobs.results.runs import says
from tests.jobs.runs.runs import finished


class Nights:
    def __init__(self, root):
        self.root, self.past = root, []

    def add(self, wrong=0, failed=0, error="HTTP 500.", cell=""):
        """Gates one more night of 30 questions, and returns its verdict and exit status."""
        samples = [[says(1 + (row < wrong))] for row in range(30 - failed)] + [[]] * failed
        errors = dict.fromkeys(range(30 - failed, 30), error)
        run = finished(self.root / str(len(self.past)), samples, ["1"] * 30, errors=errors)
        self.cell = Cell(cell, run.job, labels_of(run.job))
        row = _gate(GateSpec(), self.cell, run, self.past, 1)
        self.past.append(PastRun(run.folder, cell, run.job.name))
        return row["gate"], row.get("exit_status", 0)

    def compared_with(self):
        return [run and int(run.location[-1]) for run in baseline_and_anchor(self.past, self.cell)]


@pytest.fixture
def nights(tmp_path):
    return Nights(tmp_path)


@pytest.mark.parametrize("cell", ["", "step-{}"])
def test_small_falls_add_up_against_the_first_run_or_the_last_accepted(nights, cell):
    verdicts = [nights.add(3 * night, cell=cell.format(night))[0] for night in range(4)]
    assert verdicts == [None, "passed", "passed", "tripped"]
    assert nights.compared_with() == [2, 0]
    nights.past[0].folder.delete("summary.json")
    assert nights.compared_with() == [2, 1]
    nights.past[3].folder.delete(GATE_FILE)
    assert nights.add(12, cell=cell.format(4)) == ("passed", 0)
    assert nights.compared_with() == [4, 3]


def test_an_incomplete_night_does_not_pass_is_no_baseline_and_is_not_reused(nights):
    assert nights.add(failed=9) == ("incomplete", 3)
    assert nights.add() == (None, 0)
    assert last_run(nights.past, nights.cell) is nights.past[1]
    assert nights.add(failed=9) == nights.add(failed=29) == ("incomplete", 3)
    assert gate_verdict(nights.past[2].folder) == "incomplete"
    assert nights.compared_with() == [1, None]
    assert last_run(nights.past, nights.cell) is None
    assert nights.add(wrong=10, failed=9) == ("tripped", 4)
    with pytest.raises(InputError, match="is incomplete"):
        _fixed_baseline(nights.past[2].folder.location, nights.cell)


def test_a_question_that_must_fail_again_holds_nothing_up(nights):
    assert [nights.add(failed=1, error=NOT_RECORDED)[0] for _ in range(2)] == [None, "passed"]
    assert last_run(nights.past, nights.cell) is nights.past[1]
