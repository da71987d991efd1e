"""Several jobs on one Ray, whose GPUs are only declared. For tests and benchmarks."""

import os
import time
from contextlib import ExitStack, closing, contextmanager

from manyvote.cluster.deploy.listing import list_jobs
from manyvote.cluster.progress.overview import Overview
from manyvote.cluster.ray.allocator.seat import Seat
from manyvote.cluster.ray.allocator.visitor import Visitor
from manyvote.cluster.ray.connection import ray_connection
from manyvote.cluster.ray.nodes import live_nodes
from manyvote.cluster.ray.placement import Resources
from manyvote.cluster.ray.reservations import Reservations
from tests.clusters import wait_until
from tests.replays import Driver, assert_undisturbed_logits, assert_whole, recordings, replay_job

UNPACED = "engine.args.step_seconds=0", "engine.args.batch=512"


class Team(ExitStack):
    """Starts jobs as their owners would, and watches the queue from a driver of its own."""

    def __init__(self, cluster, folder):
        super().__init__()
        self.cluster, self._folder, self._rows = cluster, folder, {}
        self.enter_context(ray_connection(cluster.address))

    def start(self, name, *settings, owner="ada", seconds=600, trace_seconds=2):
        """Start, or start again, a job that is about `seconds` of work for one worker."""
        if name not in self._rows:
            (self._folder / name).mkdir()
            count = max(round(2 * seconds / trace_seconds), 1)
            self._rows[name] = recordings(count, 4, tokens=round(100 * trace_seconds))
        folder, pace = self._folder / name, {"batch": 8, "step_seconds": 0.01}
        job = replay_job(folder, self._rows[name], synthetic_logits=True, **pace)
        arguments = ["--address", self.cluster.address, "logits.top_k=1", *settings]
        environment = os.environ | {"MANYVOTE_OWNER": owner}
        return self.enter_context(Driver(folder, job, self.out(name), *arguments, env=environment))

    def out(self, name):
        return str(self._folder / name / "run")

    def assert_undisturbed(self, name):
        assert_whole(self.out(name), self._rows[name])
        assert_undisturbed_logits(self.out(name))

    def jobs(self):
        listed = (job for job in list_jobs(Visitor()) if job["out"])
        return {os.path.basename(os.path.dirname(job["out"])): job for job in listed}

    def until_held(self, **gpus):
        def held():
            return {name: job["gpus"] for name, job in self.jobs().items()}

        try:
            wait_until(lambda: held() == gpus, 60)
        except AssertionError:
            raise AssertionError(f"The jobs hold {held()}, and not {gpus}.") from None

    @contextmanager
    def urgent(self, gpus):
        """Hold GPUs through the queue, at a high priority and with no worker to wait for."""
        with (
            closing(Seat(Overview(own_priority=9), is_shared=True)) as seat,
            closing(Reservations(seat, Resources(gpus))) as reservations,
        ):
            wait_until(lambda: time.sleep(0.2) or reservations.update(1, live_nodes()), 60)
            yield


def free_gpus():
    return sum(node.free_gpus for node in live_nodes())
