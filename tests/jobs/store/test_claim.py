import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from manyvote.jobs.errors import ManyvoteError
from manyvote.jobs.store import claim as claims
from manyvote.jobs.store.claim import BusyError, claim
from manyvote.jobs.store.folder import Folder, StorageError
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
