import os
from unittest import mock

import pytest

from manyvote.jobs.spec import Job
from manyvote.workers.environment import Environment

DRIVERS = {"AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b", "AWS_SESSION_TOKEN": "c"}
NODES = {"AWS_ACCESS_KEY_ID": "x", "AWS_SECRET_ACCESS_KEY": "y"}


@pytest.mark.parametrize(("own", "used"), [({}, DRIVERS), (NODES, NODES)])
def test_a_node_uses_its_own_aws_keys_or_the_drivers_and_never_a_mix(tmp_path, own, used):
    with mock.patch.dict(os.environ, own, clear=True):
        Environment(DRIVERS | {"HF_TOKEN": "t"}, str(tmp_path / "not here")).enter()
        assert {name: value for name, value in os.environ.items() if "AWS" in name} == used
        assert os.environ["HF_TOKEN"] == "t"


@pytest.mark.parametrize(
    ("keys", "location", "given"),
    [
        ({"model": "/models/m"}, "/runs/a", set()),
        ({"model": "org/m"}, "s3://b/a", {"HF_TOKEN", *DRIVERS}),
        ({"model": "gpt", "engine": {"name": "openai"}}, "/runs/a", {"OPENAI_API_KEY"}),
    ],
)
def test_a_worker_gets_the_credentials_that_its_job_uses(keys, location, given):
    drivers = DRIVERS | dict.fromkeys(("HF_HOME", "HF_TOKEN", "OPENAI_API_KEY", "GOOGLE_KEY"), "x")
    with mock.patch.dict(os.environ, drivers, clear=True):
        environment = Environment.of(Job(data={"source": "q.csv"}, **keys), location)
    assert environment.variables.keys() == {"HF_HOME", *given}
