import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from fnmatch import fnmatch
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
import yaml
from packaging.requirements import Requirement

from manyvote import open_run
from manyvote.cluster.ray.connection import private_environment
from tests.clusters import free_port, wait_until
from tests.deployed import command, end_tree, without_ray_settings, write_job, write_recorded

INFRA = Path(__file__).parents[2] / "infra"
PROGRAMS = Path(sys.executable).parent
LAUNCHER = yaml.safe_load((INFRA / "launcher/aws.yaml").read_text())
DOCKERFILE = (INFRA / "Dockerfile").read_text().replace("\\\n", "")
PINNED = dict(re.findall(r"(?m)^ARG (\w+)=(.+)", DOCKERFILE))
SCHEMAS = os.environ.get("KUBERAY_SCHEMAS")


@pytest.mark.parametrize(("name", "source"), [("rayjob", "job"), ("cronjob", "nightly")])
def test_the_example_manifests_are_what_the_command_writes(name, source):
    written = command("manifest", INFRA / f"examples/{source}.yaml").stdout
    written = re.sub("rayVersion: .*", f"rayVersion: {PINNED['RAY_VERSION']}", written)
    assert (INFRA / f"kuberay/{name}.yaml").read_text().partition("\n")[2] == written


def test_the_cron_job_finds_the_standing_cluster_and_its_token():
    cluster = yaml.safe_load((INFRA / "kuberay/raycluster.yaml").read_text())
    cron_job = (INFRA / "kuberay/cronjob.yaml").read_text()
    assert f"http://{cluster['metadata']['name']}-head-svc:8265" in cron_job
    assert f"name: {cluster['spec']['authOptions']['secretName']}\n" in cron_job
    assert cluster["spec"]["rayVersion"] == PINNED["RAY_VERSION"]


@pytest.mark.skipif(not SCHEMAS, reason="KUBERAY_SCHEMAS names no folder")
def test_the_manifests_fit_kuberays_schemas_and_an_unknown_field_does_not(tmp_path):
    validate = [sys.executable, INFRA / "validate.py", SCHEMAS]
    subprocess.run(validate, check=True)
    typo = (INFRA / "kuberay/rayjob.yaml").read_text().replace("sizeLimit", "size")
    (tmp_path / "typo.yaml").write_text(typo)
    assert subprocess.run([*validate, tmp_path / "typo.yaml"]).returncode == 1


def test_the_launcher_file_fits_rays_schema():
    jsonschema.validate(
        LAUNCHER, json.loads(files("ray").joinpath("autoscaler/ray-schema.json").read_text())
    )


def test_every_aws_node_has_a_current_image_and_a_role_that_the_head_may_pass():
    made = yaml.safe_load((INFRA / "launcher/aws-roles.yaml").read_text())["Resources"]
    profiles = [item["Properties"] for item in made.values() if item["Type"].endswith("Profile")]
    role_of = {profile["InstanceProfileName"]: profile["Roles"][0]["Ref"] for profile in profiles}
    head, worker = (node["node_config"] for node in LAUNCHER["available_node_types"].values())
    roles = [role_of[node["IamInstanceProfile"]["Name"]] for node in (head, worker)]
    assert all({"Ref": "Storage"} in made[r]["Properties"]["ManagedPolicyArns"] for r in roles)
    (policy,) = made[roles[0]]["Properties"]["Policies"]
    allowed = {rule["Action"]: rule["Resource"] for rule in policy["PolicyDocument"]["Statement"]}
    assert allowed["iam:PassRole"] == {"Fn::GetAtt": [roles[1], "Arn"]}
    readable = allowed["ssm:GetParameters"]["Fn::Sub"].partition(":parameter")[2]
    assert all(fnmatch(node["ImageId"], f"resolve:ssm:{readable}") for node in (head, worker))


def test_the_spot_watcher_drains_its_node_once_a_notice_comes(tmp_path):
    """Its PATH holds only stand-ins, so nothing is asked of any address."""
    stand_ins = {
        "wget": 'case "$*" in *PUT*) echo T;; *"token: T "*) test -e slept;; *) exit 1;; esac',
        "sleep": ": > slept",
        "ray": 'test -e slept && echo "$@" >> drained',
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    watcher = re.search(r"(?s)<<'END'\n(.*)\nEND", LAUNCHER["worker_start_ray_commands"][-1])[1]
    environment = {"PATH": tmp_path, "RAY_ADDRESS": "head:6379"}
    subprocess.run(
        ["/bin/sh", "-c", watcher], env=environment, cwd=tmp_path, timeout=30, check=True
    )
    (call,) = (tmp_path / "drained").read_text().splitlines()
    assert call.startswith("drain-node --address=head:6379 --reason=DRAIN_NODE_REASON_PREEMPTION")


def test_the_image_has_the_python_that_kuberay_waits_for(tmp_path):
    """The base image has python3 alone."""
    (tmp_path / "python3").symlink_to(sys.executable)
    (tmp_path / "ln").symlink_to(shutil.which("ln"))
    (step,) = (run for run in re.findall(r"(?m)^RUN (.+)", DOCKERFILE) if "/bin/python" in run)
    script = f"{step.replace('/usr/local/bin', str(tmp_path))} && python -c 'print(6 * 7)'"
    assert subprocess.check_output(["/bin/sh", "-c", script], env={"PATH": tmp_path}) == b"42\n"


def test_the_image_copies_what_the_package_needs_at_versions_that_it_allows():
    project = tomllib.loads((INFRA.parent / "pyproject.toml").read_text())["project"]
    needs = map(Requirement, [*project["dependencies"], *project["optional-dependencies"]["vllm"]])
    allowed = {need.name: need.specifier for need in needs}
    assert PINNED["VLLM_VERSION"] in allowed["vllm"]
    assert PINNED["RAY_VERSION"] in allowed["ray"]
    # Only uv keeps the base image's NCCL.
    assert re.findall(r"(\S+) pip install", DOCKERFILE) == ["uv"]
    copied = {name for line in re.findall(r"(?m)^COPY (.+) ", DOCKERFILE) for name in line.split()}
    linked = {path.name for path in (INFRA.parent / "manyvote").iterdir() if path.is_symlink()}
    assert copied == {"manyvote", "pyproject.toml", "README.md", "LICENSE", *linked}
    assert copied == set(re.findall("!(.+)", (INFRA / "Dockerfile.dockerignore").read_text()))


def test_every_script_and_embedded_command_passes_shellcheck(tmp_path):
    embedded = [
        line for key, lines in LAUNCHER.items() if key.endswith("commands") for line in lines
    ]
    embedded += re.findall(r"(?m)^RUN (.+)", DOCKERFILE)
    (tmp_path / "embedded.sh").write_text("\n".join(["#!/bin/bash", *embedded, ""]))
    scripts = [INFRA / "slurm/manyvote.sbatch", tmp_path / "embedded.sh"]
    subprocess.run([PROGRAMS / "shellcheck", *scripts], check=True)


def test_ray_takes_the_options_of_every_embedded_start():
    texts = [(INFRA / name).read_text() for name in ("slurm/manyvote.sbatch", "launcher/aws.yaml")]
    commands = re.findall(r"ray start (.+)", "".join(texts))
    assert len(commands) == 4
    usage = subprocess.check_output([PROGRAMS / "ray", "start", "--help"], text=True)
    known = set(re.findall(r"--[\w-]+", usage))
    assert set(re.findall(r"--[\w-]+", " ".join(commands))) <= known


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units(tmp_path):
    for unit in (INFRA / "systemd").iterdir():
        text = unit.read_text().replace("/opt/manyvote/.venv/bin", str(PROGRAMS))
        (tmp_path / unit.name).write_text(text)
    done = subprocess.run(["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"manyvote." not in done.stderr


@pytest.mark.ray
def test_the_slurm_script_builds_a_cluster_and_runs_the_job_on_it(tmp_path):
    with slurm_job(tmp_path) as script:
        assert script.wait(400) == 0
    assert open_run(tmp_path / "a run").summary["accuracy"] == 0.95
    assert "requeue" not in (tmp_path / "asked").read_text()


@pytest.mark.ray
def test_the_slurm_script_gives_back_nodes_that_cannot_hold_a_worker(tmp_path):
    with slurm_job(tmp_path, "workers.gpus=1", "workers.max_count=1", WATCH_SECONDS="1"):
        asked = tmp_path / "asked"
        wait_until(lambda: asked.exists() and "requeue 77" in asked.read_text(), 200)


@contextmanager
def slurm_job(folder, *settings, **variables):
    """One node, since `ray start` joins no cluster that is held to loopback."""
    (folder / "scontrol").write_text(f'#!/bin/sh\necho "$@" >>{folder}/asked\necho 127.0.0.1\n')
    (folder / "scontrol").chmod(0o755)
    environment = without_ray_settings() | private_environment(folder) | variables
    environment |= {"SLURM_JOB_NODELIST": "here", "SLURM_JOB_NUM_NODES": "1", "SLURM_JOB_ID": "77"}
    environment |= {
        "PATH": f"{folder}:{PROGRAMS}:{os.environ['PATH']}",
        "RAY_PORT": str(free_port()),
    }
    job = write_job(folder / "job.yaml", write_recorded(folder / "data.jsonl", wrong={2}))
    arguments = [INFRA / "slurm/manyvote.sbatch", job, *settings, "--out", folder / "a run"]
    script = subprocess.Popen(arguments, env=environment)
    try:
        yield script
    finally:
        end_tree(script)
