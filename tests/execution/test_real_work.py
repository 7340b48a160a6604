"""Ordinary work under `hostler sandbox`, which has an agent's default policy and variables."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import hostler
from execution.support import write

pytestmark = pytest.mark.usefixtures("hostler_leak_check")

NOBODY = 65534
BECOME_NOBODY = f"""
import os, sys
os.setgroups([]); os.setgid({NOBODY}); os.setuid({NOBODY})
os.execv(sys.argv[1], sys.argv[1:])
"""

WORK = """
git init -q -b main nested; rm -rf nested
python -m venv .venv
.venv/bin/pip install -q --no-index --disable-pip-version-check ./greeting-1-py3-none-any.whl
npm install --silent --offline --no-audit ./greeting.tgz
PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q test_server.py >&2
git add -A; git commit -qm "Greet"
git checkout -qb topic; echo more >> README; git stash -q; git stash pop -q; git commit -qam More
git checkout -q main; git commit -q --allow-empty -m Other; git rebase -q main topic
git checkout -q main; git merge -q --no-ff -m Merge topic
git worktree add -q .claude/worktrees/side; git worktree remove .claude/worktrees/side
id -u; git log -1 --format=%s; git ls-files; cat node_modules/greeting/built; ls "$npm_config_cache" | grep cacache
"""
TEST_SERVER = r"""
import subprocess, urllib.request

SERVER = '''
const server = require("http").createServer((_, response) => response.end(require("greeting")));
server.listen(0, "127.0.0.1", () => console.log(String(server.address().port)));
'''

def test_both_packages_greet(tmp_path):
    with subprocess.Popen(["node", "-e", SERVER], stdout=subprocess.PIPE) as server:
        try:
            served = urllib.request.urlopen(f"http://127.0.0.1:{int(server.stdout.readline())}").read()
        finally:
            server.kill()
    assert served == subprocess.check_output([".venv/bin/python", "-m", "greeting"]).strip() == b"hello"
"""


def make_packages(directory):
    with zipfile.ZipFile(directory / "greeting-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "print('hello')")
        wheel.writestr("greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        wheel.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greeting-1.dist-info/RECORD", "")
    manifest = json.dumps({"name": "greeting", "version": "1.0.0"})
    with tarfile.open(directory / "greeting.tgz", "w:gz") as package:
        for name, text in {"package.json": manifest, "index.js": "module.exports='hello'", "built": "npm\n"}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            package.addfile(member, io.BytesIO(text.encode()))


def as_nobody(own, needed):
    """A prefix for root's command. In a mount namespace, the closed directories above `needed` show only those."""
    subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", own], check=True)
    places = sorted({Path(path).resolve() for path in (own, *needed)})
    closed = {parent for place in places for parent in place.parents if not parent.stat().st_mode & 0o001}
    argv = [shutil.which("bwrap"), "--dev-bind", "/", "/"]
    for path in sorted({*closed, *places}):
        if path in closed:
            argv += ["--tmpfs", path]
        elif closed.intersection(path.parents):
            argv += ["--dir", path.parent, "--bind", path, path]
    return [*argv, "--cap-add", "ALL", "--", sys.executable, "-c", BECOME_NOBODY]


@pytest.mark.parametrize("uid", sorted({os.getuid(), os.getuid() or NOBODY}))
def test_git_pip_npm_pytest_and_a_server_work(tmp_path, uid):
    user, project = tmp_path / "user", tmp_path / "user/project"
    write(user / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
    write(project / "README")
    write(project / "package.json", "{}")
    write(project / "test_server.py", TEST_SERVER)
    write(project / ".gitignore", ".venv\nnode_modules\n__pycache__\ngreeting*\n")
    make_packages(project)
    subprocess.run(["git", "init", "-qb", "main", project], check=True, env={"PATH": os.defpath})
    node = Path(shutil.which("node")).resolve().parent
    env = {"HOME": str(user), "PATH": f"{Path(sys.executable).parent}:{node}:{os.defpath}"}
    needed = [sys.prefix, sys.base_prefix, Path(hostler.__file__).parent.parent, node.parent]
    prefix = [] if uid == os.getuid() else as_nobody(tmp_path, needed)

    argv = [*prefix, sys.executable, "-m", "hostler", "sandbox", "--", "sh", "-exc", WORK]
    done = subprocess.run(argv, cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    committed = [".gitignore", "README", "package-lock.json", "package.json", "test_server.py"]
    assert done.stdout.split() == [str(uid), "Merge", *committed, "npm", "_cacache"]
    assert sorted(os.listdir(user)) == [".gitconfig", "project"]
    assert not {".claude", ".codex", ".mcp.json"} & {*os.listdir(project)}
