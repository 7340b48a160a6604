"""The plugin, in pytest runs of its own."""

import re
from pathlib import Path

import psutil
import pytest

LEAKS = """
import asyncio, os, subprocess, threading, time
from pathlib import Path

KEPT = []

def test_child():
    KEPT.append(subprocess.Popen(["sleep", "301"]))

def test_detached():
    subprocess.run("(trap '' TERM; setsid env -i /bin/sleep 302 &)", shell=True)

async def test_task():
    KEPT.append(asyncio.create_task(asyncio.Event().wait(), name="forgotten"))

def test_thread():
    def spin():
        while True:
            time.sleep(0.01)
    threading.Thread(target=spin, name="spinner").start()

def test_descriptor():
    KEPT.append(open("held.txt", "w"))

def test_all_were_ended():
    import psutil
    assert psutil.Process().children(recursive=True) == []
    assert threading.active_count() == 1
    assert not [file for file in psutil.Process().open_files() if file.path.endswith("held.txt")]
"""

CLEAN = """
import asyncio, os, subprocess, psutil, pytest, pytest_asyncio, uvloop

@pytest.fixture
def child():
    with subprocess.Popen(["sleep", "300"]) as process:
        yield
        process.kill()

@pytest.fixture
async def worker():
    task = asyncio.create_task(asyncio.Event().wait())
    yield
    task.cancel()

@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared():
    task = asyncio.create_task(asyncio.Event().wait())
    with open(os.devnull):
        yield
    task.cancel()

async def test_fixtures_clean_up_first(child, worker, model):
    await asyncio.to_thread(int)

@pytest.mark.asyncio(loop_scope="module")
async def test_wider_loop():
    pass

@pytest.mark.asyncio(loop_scope="module")
async def test_wider_fixture(shared):
    pass

def test_killed_and_not_awaited():
    os.kill(os.posix_spawnp("sleep", ["sleep", "300"], os.environ), 9)

def test_orphan_that_has_exited():
    subprocess.run("true &", shell=True, capture_output=True)

def test_uvloop():
    uvloop.run(asyncio.sleep(0))

def test_no_zombie_stays():
    assert psutil.Process().children() == []
"""

DAEMON = """
import fcntl, os, signal, sys
lock = open(sys.argv[1], "w")
fcntl.flock(lock, fcntl.LOCK_EX)
if os.fork() == 0:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    print(os.getpid(), file=lock, flush=True)
    os.close(1)
    signal.sigwait([signal.SIGTERM])
    open(sys.argv[2], "w").close()
"""


@pytest.fixture
def run(pytester):
    def run(tests, *settings):
        pytester.makeini("\n".join(["[pytest]", "asyncio_mode = auto", *settings]))
        pytester.makepyfile(tests)
        return pytester.runpytest_subprocess("-p", "no:hypothesispytest")

    return run


def test_leftovers_fail_their_test_and_are_named_and_ended(run):
    result = run(LEAKS, "hostler_leak_check = true")
    result.assert_outcomes(passed=6, errors=5)
    result.stdout.fnmatch_lines(
        [
            "*teardown of test_child*",
            "  process *: sleep 301",
            "*teardown of test_detached*",
            "  process *: /bin/sleep 302",
            "*teardown of test_task*",
            "  task forgotten: *Event.wait*",
            "*teardown of test_thread*",
            "  thread spinner",
            "*teardown of test_descriptor*",
            "  descriptor *: */held.txt",
        ]
    )
    assert not any(psutil.pid_exists(int(pid)) for pid in re.findall(r"process (\d+):", result.stdout.str()))


def test_what_is_cleaned_up_dying_or_shared_is_no_leak(run):
    run(CLEAN, "hostler_leak_check = true").assert_outcomes(passed=7)


def test_without_the_option_only_tests_that_use_the_home_are_checked(run):
    result = run("""
        import os, sys, pytest

        def test_nothing_is_loaded():
            os.pipe()
            ours = {name for name in sys.modules if name.startswith("hostler")}
            assert ours <= {"hostler", "hostler.version", "hostler.testing", "hostler.testing.plugin"}
            assert not {"aiohttp", "psutil", "msgspec", "uvloop"} & set(sys.modules)

        class TestAnotherHome:
            @pytest.fixture
            def home(self):
                pass

            def test_unchecked(self, home):
                os.pipe()

        def test_checked(home):
            os.pipe()
    """)
    result.assert_outcomes(passed=3, errors=1)
    result.stdout.fnmatch_lines(["*teardown of test_checked*", "  descriptor *: pipe:*"])


def test_the_home_stops_its_daemon_and_restores_the_environment(run, pytester):
    daemon = pytester.makepyfile(daemon=DAEMON)
    result = run(f"""
        import os, subprocess, sys

        HOME = os.environ["HOME"]

        def test_daemon(monkeypatch, home):
            monkeypatch.setenv("HOME", "/elsewhere")
            command = [sys.executable, "{daemon}", home.hostler_home / "lock", "{pytester.path}/stopped"]
            subprocess.run(command, stdout=subprocess.PIPE, check=True)

        def test_afterwards():
            assert os.environ["HOME"] == HOME
    """)
    result.assert_outcomes(passed=2)
    assert Path("stopped").exists()


def test_a_lock_that_names_a_process_from_before_the_test_signals_nothing(run):
    run("""
        import fcntl, subprocess, pytest

        @pytest.fixture(scope="module")
        def bystander():
            with subprocess.Popen(["sleep", "300"]) as process:
                yield process
                process.kill()

        @pytest.fixture
        def closing():
            files = []
            yield files
            files.pop().close()

        def test_stale_pid(bystander, closing, home):
            closing.append(lock := open(home.hostler_home / "lock", "w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            print(bystander.pid, file=lock, flush=True)

        def test_afterwards(bystander):
            assert bystander.poll() is None
    """).assert_outcomes(passed=2)
