import base64
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from manyvote import open_run
from manyvote.cluster.deploy.kubernetes.objects import ray_job
from manyvote.cluster.deploy.kubernetes.pods import Site
from manyvote.cluster.retry import run_with_retries
from manyvote.cluster.sweep.grid import load_grid
from tests.deployed import command, write_job, write_recorded


def manifest(*arguments):
    done = command("manifest", *arguments)
    assert done.returncode == 0, done.stderr
    return list(yaml.safe_load_all(done.stdout))


def container(template):
    return template["spec"]["containers"][0]


def write_schedule(folder, **keys):
    schedule = {"job": "gsm8k", "cron": "0 4 * * *", "root": "s3://bucket/nightly"}
    (folder / "nightly.yaml").write_text(json.dumps(schedule | keys))
    return folder / "nightly.yaml"


def run_as_pod(config, template, arguments, folder):
    """Lay the ConfigMap out as the kubelet would, and run the command on it."""
    (volume,) = (v["configMap"] for v in template["spec"]["volumes"] if "configMap" in v)
    assert volume["name"] == config["metadata"]["name"]
    content = {key: text.encode() for key, text in config["data"].items()}
    content |= {key: base64.b64decode(text) for key, text in config["binaryData"].items()}
    for item in volume["items"]:
        (folder / item["path"]).parent.mkdir(parents=True, exist_ok=True)
        (folder / item["path"]).write_bytes(content[item["key"]])
    (mount,) = (m for m in container(template)["volumeMounts"] if m["name"] == "job")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    arguments = [argument.replace(mount["mountPath"], str(folder)) for argument in arguments]
    return subprocess.run(
        arguments, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("overrides", "gpus", "pods"),
    [
        ([], 1, 1),
        (["workers.count=3", "workers.tensor_parallel_size=4"], 4, 3),
        (["workers.count=2", "workers.max_count=6"], 1, 6),
        (["workers.count=5", "workers.gpus=0.4"], 1, 3),
        (["engine.name=openai"], None, 1),
        (["workers.tensor_parallel_size=16"], 8, 2),
        (
            [
                "workers.count=2",
                "workers.tensor_parallel_size=8",
                "workers.pipeline_parallel_size=3",
            ],
            8,
            6,
        ),
        (["workers.tensor_parallel_size=8", "workers.nodes=2"], 4, 2),
    ],
)
def test_a_ray_job_has_the_jobs_gpu_shape_and_gives_it_back(overrides, gpus, pods):
    _, ray_job = manifest("gsm8k", *overrides)
    spec, cluster = ray_job["spec"], ray_job["spec"]["rayClusterSpec"]
    (group,) = cluster["workerGroupSpecs"]
    assert container(group["template"])["resources"]["limits"].get("nvidia.com/gpu") == gpus
    assert (group["minReplicas"], group["maxReplicas"]) == (0, pods)
    assert (spec["shutdownAfterJobFinishes"], spec["backoffLimit"]) == (True, 0)
    assert cluster["authOptions"] == {"mode": "token"}
    for template in (group["template"], cluster["headGroupSpec"]["template"]):
        volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
        at = {m["mountPath"]: volumes[m["name"]] for m in container(template)["volumeMounts"]}
        assert at["/dev/shm"]["emptyDir"]["medium"] == "Memory"
        assert "persistentVolumeClaim" in at["/mnt/manyvote"]
    assert spec["entrypoint"].endswith("--out /mnt/manyvote/runs/gsm8k")


def test_a_code_job_is_warned_that_a_pod_has_no_sandbox(
    capsys,
):
    for preset in ("gsm8k", "humaneval"):
        ray_job(load_grid(preset, []), None, Site("image", "secret", "claim", "/mnt"))
        said = capsys.readouterr().err.splitlines()
        assert any("bubblewrap" in note for note in said) == (preset == "humaneval")


def test_a_sweep_gets_a_group_for_each_shape_and_a_name_that_fits(tmp_path):
    file = tmp_path / f"Ünïcode & {'long ' * 20}.yaml"
    file.write_text("job: gsm8k\nsweep: {workers.tensor_parallel_size: [1, 8]}")
    _, ray_job = manifest(file, "--out", "s3://bucket/runs")
    groups = ray_job["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    assert [group["groupName"] for group in groups] == ["gpu-1", "gpu-8"]
    assert re.fullmatch(r"[a-z][a-z0-9-]{,45}[a-z0-9]", ray_job["metadata"]["name"])
    assert "persistentVolumeClaim" not in str(ray_job)


def test_the_embedded_commands_run_from_the_config_map_alone(on_ray, tmp_path):
    data = write_recorded(tmp_path / "données.jsonl", wrong={1})
    job = write_job(tmp_path / "job.yaml", data)
    schedule = write_schedule(tmp_path, job="job.yaml", root="nightly")
    job_files, ray_job = manifest(job, "--mount", tmp_path / "claim")
    schedule_files, cron_job = manifest(schedule, "--mount", tmp_path / "claim")
    data.unlink()

    head = ray_job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]
    done = run_as_pod(job_files, head, shlex.split(ray_job["spec"]["entrypoint"]), tmp_path / "a")
    assert done.returncode == 0, done.stderr
    assert open_run(tmp_path / "claim/runs/job").summary["accuracy"] == 0.95

    pod = cron_job["spec"]["jobTemplate"]["spec"]["template"]
    done = run_as_pod(schedule_files, pod, container(pod)["command"], tmp_path / "b")
    assert done.returncode == 0, done.stderr
    (tick,) = (tmp_path / "claim/nightly").glob("*Z")
    assert open_run(tick).summary["accuracy"] == 0.95


@pytest.mark.parametrize(
    ("statuses", "tries"), [("110", 3), ("11111", 4), ("2", 1), ("13", 2), ("4", 1)]
)
def test_only_exit_status_1_is_retried(tmp_path, statuses, tries):
    script = 'printf x >> "$1"; exit "$(echo "$2" | cut -c "$(($(wc -c < "$1")))")"'
    status = run_with_retries(
        ["sh", "-c", script, "sh", str(tmp_path / "tries"), statuses], pause=0
    )
    assert ((tmp_path / "tries").read_text(), status) == ("x" * tries, int(statuses[tries - 1]))


def test_a_cron_job_never_overlaps_and_holds_gpus_only_without_a_cluster(tmp_path):
    keys = {"cron": "0 4 * jul 6-7", "timezone": "Asia/Seoul", "overrides": ["workers.count=2"]}
    keys["root"] = "s3://bucket/nightly?region=eu-west-1"  # options are no credential
    spec = manifest(write_schedule(tmp_path, **keys))[1]["spec"]
    assert (spec["schedule"], spec["timeZone"]) == ("0 4 * jul 0,6", "Asia/Seoul")
    assert spec["concurrencyPolicy"] == "Forbid"
    job = spec["jobTemplate"]["spec"]
    (rule,) = (
        r["onExitCodes"] for r in job["podFailurePolicy"]["rules"] if r["action"] == "FailJob"
    )
    assert (rule["operator"], rule["values"]) == ("NotIn", [1])
    assert container(job["template"])["resources"]["limits"]["nvidia.com/gpu"] == 2

    remote = manifest(write_schedule(tmp_path, **keys, address="http://head:8265"))[1]
    assert "nvidia" not in str(remote)
    assert "'name': 'RAY_AUTH_TOKEN', 'valueFrom'" in str(remote)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"gate": {"webhook": "https://chat.example/s3cr3t"}}, "credential"),
        ({"overrides": ["engine.args.api_key=s3cr3t"]}, "credential"),
        ({"overrides": ["answers.judge.engine.args.api_key=s3cr3t"]}, "credential"),
        ({"root": "s3://me:s3cr3t@bucket/x"}, "credential"),
        ({"overrides": ["data.source=https://b.example/q.csv?X-Amz-Signature=s3cr3t"]}, "signed"),
        ({"overrides": ["prompt.examples.source=https://b.example/q?sv=1&sig=s3cr3t"]}, "signed"),
        ({"overrides": ["engine.args.base_url=https://b.example/v1?key=s3cr3t"]}, "credential"),
        ({"address": "https://head.example?token=s3cr3t"}, "credential"),
        ({"cron": "0 4 L * *"}, "Kubernetes cannot read"),
        ({"overrides": ["workers.count=9"]}, "needs 9 GPUs"),
    ],
)
def test_what_a_manifest_cannot_hold_is_refused(tmp_path, keys, message):
    done = command("manifest", write_schedule(tmp_path, **keys))
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "s3cr3t" not in done.stderr
