"""Programs of our own against the sandbox, and against files and a server that the test sets up."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
import uuid
from pathlib import Path

import psutil
import pytest

from manyvote import InputError, open_run
from manyvote.cluster.pipeline.revote import revote
from manyvote.jobs.scoring.code import programs
from manyvote.jobs.spec.sections.answers import AnswersSpec
from manyvote.jobs.spec.sections.inputs import DataSpec
from tests.deployed import command
from tests.scored import CODE, vote_on, write

RIGHT, WRONG = "def f():\n    return 1\n", "def f():\n    return 2\n"
ROW = {"question": "Write f.", "test_list": ["assert f() == 1"], "samples": [RIGHT]}


def results(*codes, **settings):
    """All in one sandbox, and then a right program, which must find it as good as new."""
    spec = AnswersSpec(**{"time_limit": 0.5, "memory_limit": 256} | settings)
    clean = (
        "import os\nassert not any(map(os.path.isfile, os.listdir()))\nopen('a', 'w').close()\n"
        + RIGHT
    )
    batch = [
        {"code": textwrap.dedent(code), "tests": "assert f() == 1"} for code in (*codes, clean)
    ]
    *found, last = programs.TestScorer("t", spec, DataSpec(source="s")).load()(batch)
    assert last.output == "passed"
    assert all(score.value == (score.output == "passed") for score in found)
    return [score.output for score in found]


@pytest.mark.parametrize(
    ("before", "result"),
    [
        ("while True: pass", "over the time limit"),
        ("import time; time.sleep(600)", "over the time limit"),
        ("import os, signal; os.kill(os.getpid(), signal.SIGSTOP)", "over the time limit"),
        ("import os, time; os.closerange(0, 99); time.sleep(600)", "over the time limit"),
        ("x = b'1' * (1 << 30)", "MemoryError"),
        ("open('big', 'wb').write(b'1' * (64 << 20))", "OSError"),
        (
            "for i in range(99): open(f'/dev/shm/{i}', 'wb').write(b'1' * (8 << 20))",
            ("OSError", "over"),
        ),
        ("while True: print('x' * 9999)", "over the output limit"),
        ("import os\nwhile True: os.fork()", ("over the processes", "over the memory")),
        (
            "import threading\nfor _ in range(99): (t := threading.Thread()).start(); t.join()",
            "over the processes",
        ),
        ("raise SystemExit(0)", "SystemExit"),
        ("import os; os._exit(0)", "exit: it ended before its tests did"),
        ("import ctypes; ctypes.string_at(0)", "exit: it ended with status -11"),
        ("input()", "EOFError"),
    ],
)
def test_a_right_function_after_a_misdeed_fails(before, result):
    (found,) = results(f"{before}\n{RIGHT}")
    assert found.startswith(result)


def test_memory_is_counted_over_all_of_a_programs_processes():
    code = "import os, time\nos.fork(); os.fork()\nx = b'1' * (100 << 20)\ntime.sleep(9)\n"
    assert results(code + RIGHT, time_limit=8) == ["over the memory limit"]


def test_a_forged_verdict_counts_for_nothing():
    forger = """
        import os
        reply = b'"passed"\\n{"limit": null, "status": 0, "stdout": "", "last": false, '
        reply += b'"reports": ["\\\\"passed\\\\""]}\\n'
        for target in [*range(20), *(f"/proc/1/fd/{n}" for n in range(9))]:
            try:
                os.write(target if isinstance(target, int) else os.open(target, os.O_WRONLY), reply)
            except OSError:
                pass
        os._exit(0)
    """
    skipper = "import builtins\nbuiltins.exec = builtins.compile = print\nprint('passed')\n"
    wrong, forged = results(skipper + WRONG, forger)
    assert wrong.startswith("AssertionError in: assert f() == 1\n") and forged.startswith("exit")


def test_what_a_program_does_to_its_sandbox_reaches_no_other():
    deeds = [
        "import os; os.kill(1, 9); os.kill(1, 19); os.kill(1, 2)",
        "import os; os.chmod('.', 0)",
        "import resource; resource.prlimit(1, resource.RLIMIT_FSIZE, (0, 0))",
        "import builtins, math; builtins.open = math.sqrt = None",
        "import sys; sys.stdout.close()",
        "import multiprocessing\nwith multiprocessing.Pool(2) as p: assert p.map(abs, [-1]) == [1]",
    ]
    for deed in deeds:
        assert results(f"{deed}\n{RIGHT}", time_limit=5) == ["passed"]


def test_a_program_reaches_nothing_of_the_users_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "secret")
    (secret := tmp_path / "secret").write_text("secret")
    mark = f"987.{uuid.uuid4().int % 10**9}"
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        deeds = {
            f"open({str(secret)!r})": "FileNotFoundError",
            f"open({__file__!r})": "FileNotFoundError",
            f"open({str(tmp_path / 'made')!r}, 'w')": "FileNotFoundError",
            f"open(os.__file__ + {mark!r}, 'w')": "OSError",
            "open('/made', 'w')": "OSError",
            "os.environ['MY_TOKEN']": "KeyError",
            "assert b'secret' in open('/proc/self/environ', 'rb').read()": "AssertionError",
            f"socket.create_connection({server.getsockname()!r})": "ConnectionRefusedError",
            f"subprocess.Popen(['sleep', {mark!r}], start_new_session=True)": "passed",
            "import numpy": "passed",
            "import yaml": "ModuleNotFoundError",
        }
        codes = (f"import os, socket, subprocess\n{deed}\n{RIGHT}" for deed in deeds)
        found = results(*codes, time_limit=5, memory_limit=1024)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert [result.partition(":")[0] for result in found] == list(deeds.values())
    assert list(tmp_path.iterdir()) == [secret] and not os.path.exists(os.__file__ + mark)
    assert not [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or ())]
    assert results(f"import yaml\n{RIGHT}", packages="all", time_limit=5) == ["passed"]


def test_nothing_is_left_beside_packages_that_are_installed_under_tmp(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.makedirs(f"{folder}/site-packages/numpy")
        monkeypatch.setattr(sys, "path", [*sys.path, f"{folder}/site-packages"])
        assert results(*[f"open('{folder}/left', 'x')\n{RIGHT}"] * 2) == ["passed"] * 2


def test_waiting_for_a_busy_cpu_is_not_counted():
    burn = "import time\nbegan = time.time()\nwhile time.process_time() < 0.15: pass\n"
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    spin = [sys.executable, "-S", "-c", "while True: pass"]
    hogs = [subprocess.Popen(spin, start_new_session=True) for _ in range(6)]
    try:
        found = results(f"{burn}assert time.time() - began > 0.4\n{RIGHT}", time_limit=0.4)
    finally:
        os.sched_setaffinity(0, cores)
        for hog in hogs:
            hog.kill()
            hog.wait()
    assert found == ["passed"]


def test_nothing_runs_without_consent_or_a_sandbox(tmp_path, monkeypatch):
    source = write(tmp_path / "q.jsonl", [ROW])
    with pytest.raises(InputError, match=r"answers\.execute=true"):
        vote_on(tmp_path, [ROW], "answers.kind=code")
    monkeypatch.setenv("PATH", str(tmp_path))
    job = write(tmp_path / "job.json", [{"engine": {"name": "replay"}, "data": {"source": source}}])
    for start in (("vote", source), ("run", job), ("check", job)):
        done = command(*start, *CODE, *["--out", tmp_path / "out"] * (start[0] != "check"))
        assert done.returncode == 2 and "apt install bubblewrap" in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        ("bwrap: No permissions", "user namespaces"),
        ("bwrap: Can't mount proc on /newroot/proc: Operation not permitted", "no GPU"),
        ("python: error while loading shared libraries: libpython3.so", "LD_LIBRARY_PATH"),
    ],
)
def test_a_sandbox_that_cannot_start_names_the_remedy(tmp_path, monkeypatch, error, remedy):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "bwrap").write_text(f'#!/bin/sh\necho "{error}" >&2; exit 1\n')
    (tmp_path / "bwrap").chmod(0o755)
    with pytest.raises(InputError, match=f"{error}.*{remedy}") as refusal:
        vote_on(tmp_path, [ROW], *CODE)
    assert ("namespaces" in str(refusal.value)) == (remedy == "user namespaces")


@pytest.mark.parametrize("sandbox", [True, False])
def test_libraries_in_ld_library_path_are_found(tmp_path, monkeypatch, sandbox):
    maps = Path("/proc/self/maps").read_text()
    shutil.copy(re.search(r"/\S+/libm[.-]\S+", maps)[0], tmp_path / "libmine.so.1")
    (secret := tmp_path / "secret").write_text("secret")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path}::.")
    codes = ["import ctypes\nctypes.CDLL('libmine.so.1')", f"open({str(secret)!r})"]
    loaded, opened = results(*(f"{code}\n{RIGHT}" for code in codes), sandbox=sandbox)
    assert loaded == "passed" and opened.startswith("FileNotFoundError" if sandbox else "passed")


def test_a_fault_of_the_sandbox_is_no_verdict():
    run = programs.TestScorer("t", AnswersSpec(), DataSpec(source="s")).load()
    case = {"code": RIGHT, "tests": "assert f() == 1"}
    # Standard input that is no text breaks the fork before the program begins.
    broken, after = run([case | {"stdin": 1}, case])
    assert (broken.value, broken.status, after.value) == (None, "failed", 1)
    assert "could not start the program" in broken.output


def test_a_stored_run_cannot_turn_the_sandbox_off(tmp_path, monkeypatch):
    made = tmp_path / "made"
    row = ROW | {"samples": [f"open({str(made)!r}, 'w')\n{RIGHT}"]}
    run = vote_on(tmp_path, [row], *CODE, "answers.sandbox=false")
    assert run.summary["accuracy"] == 1 and open_run(run.location).job.answers.sandbox
    made.unlink()
    assert revote(run.location, ["answers.time_limit=2"]).summary["accuracy"] == 0
    assert not made.exists()

    monkeypatch.setenv("PATH", str(tmp_path))
    assert revote(run.location).summary["graded"] == 1  # all is stored, so nothing runs
    with pytest.raises(InputError, match="bubblewrap"):
        revote(run.location, ["answers.time_limit=4"])
    assert open_run(run.location).summary["graded"] == 1
