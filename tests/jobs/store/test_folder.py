"""What Arrow's real clients do differently from a disk."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from manyvote.jobs.store.storage.claim import claim
from manyvote.jobs.store.storage.folder import Folder, StorageError
from tests.clusters import wait_until


def test_google_storage_shows_folders_that_have_no_marker(gcs):
    folder = Folder(gcs.uri("a%20root"))
    for name in ["top", "one/x", "one-more/deep/y", *(f"many/{i}" for i in range(20))]:
        folder.write_bytes(name, b"hello")
    Folder(gcs.uri("a%20root-beside")).write_bytes("other/z", b"")
    assert folder.names() == ["many", "one", "one-more", "top"]
    assert folder.folders() == ["many", "one", "one-more"]
    assert folder.names("one-more") == folder.child("one-more").folders() == ["deep"]
    assert (len(folder.files("many")), folder.files("one-more"), folder.names("no")) == (20, [], [])
    assert Folder(gcs.uri("")).folders() == ["a root", "a root-beside"]
    spans = [(-2, 2), (3, 9), (5, 1)]
    assert [folder.read_range("top", *span) for span in spans] == [b"lo", b"lo", b""]
    with claim(folder):
        assert len(folder.files("claims")) == 1


def test_a_google_outage_is_said_and_waited_out(gcs, caplog):
    """Left alone, Google's client would not come back for 15 minutes."""
    folders = {name: Folder(gcs.uri(name)) for name in ("stat", "read", "write")}
    folders["read"].write_bytes("file", b"hello")
    gcs.fail(503, "^PUT|stat|alt=media")
    with ThreadPoolExecutor() as pool:
        calls = [
            pool.submit(folders["stat"].exists, "file"),
            pool.submit(folders["read"].read_range, "file", 1, 2),
            pool.submit(folders["write"].write_bytes, "file", b"kept"),
        ]
        try:
            wait_until(lambda: caplog.text.count("is failing; retrying") == 3)
        finally:
            gcs.fail(None)
    assert [call.result() for call in calls] == [False, b"el", None]
    assert folders["write"].read_bytes("file") == b"kept"


@pytest.mark.parametrize("status", [400, 403])
def test_googles_refusal_is_one_message(gcs, status):
    gcs.fail(status)
    with pytest.raises(StorageError, match=r"gs://runs/run failed.*A made-up fault"):
        Folder(gcs.uri("run")).names()


@pytest.mark.parametrize("deleting", [False, True], ids=["rewritten", "deleted"])
def test_a_file_that_changes_while_it_is_read_is_whole_or_absent(anywhere, deleting):
    """As `status.json` and a driver's claim are, under the eyes of another process."""
    folder, seen = Folder(anywhere), set()
    versions = [b"%d" % size * size for size in (9, 2, 40_000, 5)]
    folder.write_bytes("file", versions[0])

    def change():
        for content in versions * 25:
            if deleting:
                folder.delete("file")
            folder.write_bytes("file", content)
            time.sleep(0.005)

    with ThreadPoolExecutor() as pool:
        changing = pool.submit(change)
        while not changing.done():
            try:
                seen.add(folder.read_bytes("file"))
            except FileNotFoundError:
                assert deleting
    changing.result()
    assert seen <= set(versions) and folder.read_bytes("file") == versions[-1]
    folder.write_bytes("file", b"")
    assert folder.read_bytes("file") == b""


def test_s3s_bare_400_is_put_down_to_expired_keys():
    class Expired(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(400)

    with HTTPServer(("127.0.0.1", 0), Expired) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        options = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{server.server_port}"
        with pytest.raises(StorageError, match="keys have probably expired"):
            Folder(f"s3://dummy:dummy@runs/run?{options}").exists("run.json")
        server.shutdown()


def test_a_write_that_outlasts_the_process_is_a_storage_error(s3):
    """As a heartbeat's does in an outage. Arrow's exit hook runs first, as it is the later one."""
    program = """
import atexit
atexit.register(lambda: beat())
from manyvote.jobs.store.storage.folder import Folder, StorageError
folder = Folder("s3://runs/outlasted")

def beat():
    try:
        folder.write_bytes("status.json", b"{}")
    except StorageError:
        print("caught")
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.stdout, ended.stderr) == ("caught\n", "")
