import os
import socket
import subprocess
import sys
import tempfile

from hostler.testing import IsolatedHome

URL = "http://127.0.0.1:1"


def test_an_active_home_inherits_nothing_and_is_undone(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "outer")
    isolated = IsolatedHome(tmp_path, URL, [tmp_path / "agents"])
    outer = dict(os.environ), tempfile.gettempdir()
    with isolated.active():
        assert dict(os.environ) == isolated.env
        assert "OPENAI_API_KEY" not in os.environ
        assert os.get_exec_path()[0] == str(tmp_path / "agents")
        assert tempfile.gettempdir() == str(isolated.tmp)
    assert (dict(os.environ), tempfile.gettempdir()) == outer


def test_the_workspace_is_a_clean_repository_with_one_commit(home):
    assert subprocess.check_output(["git", "rev-list", "--count", "HEAD"], cwd=home.workspace) == b"1\n"
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=home.workspace) == b""


def test_a_login_shell_keeps_the_path(home):
    assert subprocess.check_output(["bash", "-lc", "echo $PATH"], text=True).strip() == home.env["PATH"]


def test_these_tests_have_no_route_off_the_machine():
    with open("/proc/net/route") as routes:
        assert routes.readlines()[1:] == []


def test_loopback_only_makes_a_new_network_in_which_bubblewrap_works():
    program = """
import os, socket, subprocess, sys
from hostler.testing import loopback_only
loopback_only()
socket.create_server(("127.0.0.1", int(sys.argv[1])))  # taken outside
socket.create_connection((server := socket.create_server(("127.0.0.1", 0))).getsockname())
subprocess.run(["bwrap", "--ro-bind", "/", "/", "--unshare-pid", "true"], check=True)
print(os.getuid())
"""
    with socket.create_server(("127.0.0.1", 0)) as outside:
        uid = subprocess.check_output([sys.executable, "-c", program, str(outside.getsockname()[1])])
    assert int(uid) == os.getuid()


def test_a_child_that_is_already_offline_may_ask_again_with_threads_running():
    program = """
import os, threading
from hostler.testing import loopback_only
threading.Thread(target=threading.Event().wait, daemon=True).start()
loopback_only()
print(os.readlink("/proc/self/ns/net"))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == os.readlink(
        "/proc/self/ns/net"
    )
