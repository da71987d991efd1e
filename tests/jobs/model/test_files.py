import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from safetensors.numpy import save_file

from manyvote.jobs.errors import InputError
from manyvote.jobs.model import file_hash
from manyvote.jobs.model.files import fetch_weights, revision_of

COMMIT = "c0ffee" + "0" * 34
NEEDED = ["config.json", "model.safetensors", "params.json"]
FILES = {name: name.encode() for name in (*NEEDED, "pytorch_model.bin", "consolidated.safetensors")}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_one_byte_changes_a_revision_and_an_unchanged_file_is_read_once(tmp_path, monkeypatch):
    path, reads, read = tmp_path / "model.safetensors", [], file_hash._read_and_hash
    monkeypatch.setattr(file_hash, "_read_and_hash", lambda file: reads.append(file) or read(file))
    save_file({"embedding": np.zeros(65 << 20, np.uint8)}, path)
    content = hashlib.sha256(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    before, times = revision_of(str(tmp_path), tmp_path), path.stat()
    assert before == revision_of(str(tmp_path), tmp_path) == f"sha256:{content.hexdigest()[:32]}"
    assert reads == [path]

    with path.open("r+b") as file:
        file.seek(1_234_567)
        file.write(b"1")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    changed = revision_of(str(tmp_path), tmp_path, before)
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))  # a cache that cannot be written
    assert revision_of(str(tmp_path), tmp_path) == changed != before


def test_a_folders_revision_survives_copying_and_follows_any_one_tensor(tmp_path):
    first = tmp_path / "a"
    first.mkdir()
    tensors = {
        name: np.zeros(size, np.uint8)
        for name, size in (("a", 40 << 20), ("b", 64), ("c", 30 << 20))
    }
    save_file(tensors, first / "model.safetensors")
    second = shutil.copytree(first, tmp_path / "b", copy_function=shutil.copyfile)
    (second / "README.md").write_text("Notes change nothing.")
    assert revision_of(str(first), first) == revision_of(str(second), second)
    save_file(tensors | {"b": np.ones(64, np.uint8)}, second / "model.safetensors")
    with pytest.raises(InputError, match="does not hold the files"):
        fetch_weights(str(second), revision_of(str(first), first), "model")


def test_mistrals_config_counts_in_a_revision_only_where_it_is_the_only_one(tmp_path):
    def revision(params):
        (tmp_path / "params.json").write_text(params)
        return revision_of(str(tmp_path), tmp_path)

    assert revision("1") != revision("2")
    (tmp_path / "config.json").write_text("{}")
    as_runs_have_stored_it = hashlib.sha256(b"config.json" + hashlib.sha256(b"{}").digest())
    assert revision("1") == f"sha256:{as_runs_have_stored_it.hexdigest()[:32]}"


def test_a_folder_without_weights_is_refused(tmp_path):
    with pytest.raises(InputError, match="has no weights"):
        fetch_weights(str(tmp_path), None, "model")


class Hub(BaseHTTPRequestHandler):
    """As much of the hub as its client needs, with the one model org/model."""

    def do_HEAD(self):
        name = self.path.rpartition("/")[2]
        if "org/model/" not in self.path + "/":
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        if "/tree/" in self.path:
            tree = [
                {"type": "file", "path": n, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                for n, c in FILES.items()
            ]
            return self.reply(200, json.dumps(tree).encode())
        if self.path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in FILES]
            return self.reply(
                200, json.dumps({"id": "org/model", "sha": COMMIT, "siblings": siblings}).encode()
            )
        if self.command == "GET":
            self.server.downloads.append(name)
            time.sleep(0.5)
        etag = hashlib.sha1(FILES[name]).hexdigest()
        return self.reply(200, FILES[name], {"X-Repo-Commit": COMMIT, "ETag": etag})

    do_GET = do_HEAD

    def reply(self, status, content, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def test_workers_of_a_node_download_once_and_an_unknown_model_is_bad_input(tmp_path):
    code = (
        "import sys; from manyvote.jobs.model.files import fetch_weights;"
        "print(fetch_weights(sys.argv[1], None, 'model').name)"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.downloads = []
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        variables = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path),
            "HF_HUB_OFFLINE": "0",
        }
        workers = [
            subprocess.Popen(
                [sys.executable, "-c", code, name],
                env=os.environ | variables,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for name in ("org/unknown", *["org/model"] * 3)
        ]
        refused, *outputs = (worker.communicate()[0] for worker in workers)
        hub.shutdown()
    assert "InputError: model=org/unknown was not found" in refused
    assert [output.split()[-1] for output in outputs] == [COMMIT] * 3
    assert sorted(hub.downloads) == NEEDED
