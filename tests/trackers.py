"""A real MLflow server on loopback, a stand-in for W&B's, and a reader of its offline runs."""

import gzip
import json
import os
import re
import struct
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.clusters import free_port, wait_until
from tests.deployed import end_tree

WANDB_KEY = "0123456789" * 4


def private_variables(home):
    """With these, neither library reads a login or knows any address but a closed local port."""
    nowhere = f"http://127.0.0.1:{free_port()}"
    folders = ("HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME", "WANDB_DIR")
    return dict.fromkeys(folders, str(home)) | {
        "NETRC": str(home / ".netrc"),
        "MLFLOW_TRACKING_URI": nowhere,
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "WANDB_BASE_URL": nowhere,
        "WANDB_API_KEY": WANDB_KEY,
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL": nowhere,
        "DO_NOT_TRACK": "1",
    }


def is_a_trackers(variable):
    return variable.startswith(("MLFLOW_", "WANDB_", "DATABRICKS_"))


@dataclass
class MlflowServer:
    """Read through its REST interface, with no help from the client that wrote to it."""

    url: str

    def _get(self, path, **query):
        return httpx.get(f"{self.url}/api/2.0/{path}", params=query, timeout=60)

    def runs(self, experiment):
        found = self._get("mlflow/experiments/get-by-name", experiment_name=experiment)
        if found.status_code == 404:
            return []
        query = {"experiment_ids": [found.json()["experiment"]["experiment_id"]]}
        query |= {"run_view_type": "ALL", "order_by": ["attributes.start_time"]}
        runs = httpx.post(f"{self.url}/api/2.0/mlflow/runs/search", json=query, timeout=60).json()
        return [
            run["info"]
            | {
                kind: {item["key"]: item["value"] for item in run["data"].get(kind, ())}
                for kind in ("params", "tags", "metrics")
            }
            for run in runs.get("runs", ())
        ]

    def history(self, run, key):
        found = self._get(
            "mlflow/metrics/get-history", run_id=run["run_id"], metric_key=key, max_results=99
        )
        return sorted((point["step"], point["value"]) for point in found.json()["metrics"])

    def file(self, run, name):
        root = run["artifact_uri"].removeprefix("mlflow-artifacts:/")
        return self._get(f"mlflow-artifacts/artifacts/{root}/{name}").raise_for_status().content


@contextmanager
def mlflow_server(home):
    server = MlflowServer(f"http://127.0.0.1:{(port := free_port())}")
    environment = {name: value for name, value in os.environ.items() if not is_a_trackers(name)}
    environment |= private_variables(home) | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    options = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    options += ["--backend-store-uri", f"sqlite:///{home}/mlflow.db"]
    with (home / "server.log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *options],
            cwd=home, env=environment, stdout=log, stderr=log,
        )  # fmt: skip

    def is_up():
        assert process.poll() is None, (home / "server.log").read_text()
        with suppress(httpx.TransportError):
            return httpx.get(f"{server.url}/health").is_success

    try:
        wait_until(is_up, 180, "MLflow's server")
        yield server
    finally:
        end_tree(process)


@contextmanager
def stand_in(answer):
    """`answer(path, body)` gives a status and JSON. Yields its address, and the requests so far."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
            seen.append((self.path, body))
            status, content = answer(self.path, body)
            self.send_response(status)
            self.send_header("Content-Length", str(len(reply := json.dumps(content).encode())))
            self.end_headers()
            self.wfile.write(reply)

        do_POST = do_PUT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}", seen
        finally:
            listener.shutdown()


def wandb_answer(request, url, summary):
    """The least of W&B's GraphQL that takes a run. With a `summary`, the run exists already."""
    operation, given = re.search(r"\w+ (\w+)", request["query"])[1], request.get("variables") or {}
    run, data = {"id": "run", "name": given.get("name")}, {}
    if "Artifact" in operation:
        return 400, {}
    if "Viewer" in operation:
        data = {"viewer": {"id": "me", "entity": "team", "flags": "{}", "teams": {"edges": []}}}
    elif operation == "UpsertBucket":
        project = {"name": "manyvote", "entity": {"name": "team"}}
        data = {"upsertBucket": {"bucket": run | {"project": project}}}
    elif operation == "CreateRunFiles":
        files = [{"name": name, "uploadUrl": f"{url}/upload/{name}"} for name in given["files"]]
        data = {"createRunFiles": {"uploadHeaders": [], "files": files}}
    elif operation == "RunResumeStatus" and summary:
        run |= {"summaryMetrics": json.dumps(summary), "config": "{}", "wandbConfig": '{"t": 1}'}
        run |= {"historyTail": "[]", "eventsTail": "[]"}
        run |= dict.fromkeys(["historyLineCount", "logLineCount", "eventsLineCount"], 0)
        data = {"model": {"bucket": run}}
    return 200, {"data": data}


@dataclass
class OfflineRun:
    folder: object
    run: object = None
    config: dict = field(default_factory=dict)
    summary: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    removed: list = field(default_factory=list)
    uploaded: set = field(default_factory=set)
    kinds: set = field(default_factory=set)

    def file(self, key):
        """The file that a logged table or page names."""
        return self.folder / "files" / self.history[-1][f"{key}.path"]


def offline_runs(home):
    return [_read_offline(path) for path in sorted(home.glob("wandb/offline-run-*/*.wandb"))]


def _read_offline(path):
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {
            item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items
        }

    found = OfflineRun(path.parent)
    for record in map(Record.FromString, _leveldb_records(path.read_bytes())):
        found.kinds.add(kind := record.WhichOneof("record_type"))
        if kind == "run":
            found.run, found.config = record.run, values(record.run.config.update)
        elif kind == "history":
            found.history.append(values(record.history.item))
        found.summary |= values(record.summary.update)
        found.removed += [item.key for item in record.summary.remove]
        found.uploaded |= {file.path for file in record.files.files}
    return found


def _leveldb_records(data):
    """After W&B's own 7 bytes: blocks of 32 KiB, and in them records in one or more pieces."""
    position, pieces = 7, b""
    while position + 7 <= len(data):
        if (room := -position % 32768) in range(1, 7):
            position += room
            continue
        _, size, kind = struct.unpack_from("<IHB", data, position)
        pieces += data[position + 7 : position + 7 + size]
        position += 7 + size
        if kind in (1, 4):  # whole, or the last piece
            yield pieces
            pieces = b""
