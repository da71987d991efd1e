import ctypes
import errno
import os
import platform
import struct
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from manyvote.jobs.errors import ManyvoteError
from manyvote.jobs.store.storage import claim as claims
from manyvote.jobs.store.storage.claim import BusyError, claim
from manyvote.jobs.store.storage.folder import Folder, StorageError
from tests.clusters import wait_until


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(claims, "TIMEOUT_SECONDS", 3)
    monkeypatch.setattr(claims, "RENEW_SECONDS", 0.3)


def test_of_drivers_that_start_together_exactly_one_wins(anywhere, short_timeout):
    refused = []

    def contend(number):
        try:
            with claim(Folder(anywhere)):
                wait_until(lambda: len(refused) == 3, 30)
                return 1
        except BusyError:
            refused.append(number)
            return 0

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(contend, range(4))) == 1


def test_the_claim_of_a_dead_driver_on_another_machine_lapses(s3, short_timeout):
    folder = Folder("s3://runs/lapsed")
    folder.write_json("claims/0.json", {"host": "elsewhere", "pid": 1, "held": True})
    started = time.monotonic()
    with claim(folder):
        assert time.monotonic() - started > 2
    assert folder.files("claims") == []


def lose_flock(code):
    """The kernel answers this thread's `flock` calls with an error, as some network disks do."""
    number = {"x86_64": 73, "aarch64": 32}[platform.machine()]
    # A seccomp filter: load the call's number; if it is flock, fail with `code`; else allow.
    steps = [
        (0x20, 0, 0, 0),
        (0x15, 0, 1, number),
        (6, 0, 0, 0x50000 | code),
        (6, 0, 0, 0x7FFF0000),
    ]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, no_new_privileges, set_seccomp = ctypes.CDLL(None).prctl, 38, 22
    header = struct.pack("HP", len(steps), ctypes.addressof(program))
    if prctl(no_new_privileges, 1, 0, 0, 0) or prctl(set_seccomp, 2, header, 0, 0):
        pytest.skip("this kernel has no seccomp")


@pytest.mark.skipif(sys.platform != "linux", reason="needs seccomp")
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_on_a_disk_without_locks_a_dead_claim_lapses_and_a_live_one_holds(
    tmp_path, short_timeout, code
):
    folder = Folder(tmp_path)
    folder.write_json("claims/0.json", {"host": "elsewhere", "pid": 1, "held": True})
    os.utime(tmp_path / "claims/0.json", (0, 0))

    def requeued():
        lose_flock(code)
        with claim(folder), pytest.raises(BusyError), claim(folder):
            pass

    with ThreadPoolExecutor(1) as pool:
        pool.submit(requeued).result()
    assert folder.files("claims") == []


def test_a_driver_cut_off_from_storage_stops_publishing(s3, short_timeout):
    folder = Folder("s3://runs/cut-off")
    with claim(folder) as confirm:
        with s3.outage():
            time.sleep(1.6)
            publishing = threading.Thread(target=confirm)
            publishing.start()
            publishing.join(0.3)
            assert publishing.is_alive()
        publishing.join(30)
        assert not publishing.is_alive()

        def replaced():
            for name in folder.files("claims"):
                folder.delete(name)  # as a driver that takes over does
            try:
                confirm()
            except ManyvoteError as error:
                return "taken over" in str(error)

        wait_until(replaced, 20)


def test_a_move_can_be_repeated(anywhere):
    folder = Folder(anywhere)
    folder.write_bytes("staging/a", b"whole")
    for _ in range(2):
        folder.move("staging/a", "samples/a.parquet")
    assert (folder.files("staging"), folder.read_bytes("samples/a.parquet")) == ([], b"whole")


def test_a_lasting_storage_fault_is_not_retried(s3):
    attempts, folder = [], Folder("s3://manyvote:wrong@runs/denied")
    with pytest.raises(StorageError, match="s3://runs/denied") as raised:
        folder.retrying(lambda: attempts.append(1) or folder.fs.open_input_file("runs/ready"))
    assert attempts == [1] and "wrong" not in str(raised.value)
