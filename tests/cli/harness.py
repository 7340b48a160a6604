"""Runs the real `hostler` executable, on pipes or on a terminal."""

import codecs
import json
import os
import re
import select
import subprocess
import sys
import termios
import time
from pathlib import Path

HOSTLER = str(Path(sys.executable).with_name("hostler"))
PATIENCE = 60
COLOURS = re.compile(r"\x1b\[\d+m")

# Makes the terminal the controlling one, so that Ctrl-C is a signal, and then becomes the command.
_LOGIN = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


def rendered(output):
    """The rows that a terminal would be left with."""
    rows = []
    for line in COLOURS.sub("", output).split("\n"):
        cells, column = [], 0
        for character in line:
            if character in "\r\b":
                column = 0 if character == "\r" else column - 1
            else:
                cells[column : column + 1] = character
                column += 1
        rows.append("".join(cells).rstrip())
    return rows


class Cli:
    def __init__(self, workspace, stack):
        self._workspace = workspace
        self._stack = stack

    def __call__(self, *words, code=0, input=b"", env=()):
        done = subprocess.run(
            [HOSTLER, *words], cwd=self._workspace, env=os.environ | dict(env), input=input, capture_output=True
        )
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == code, done
        assert "Traceback" not in done.stderr
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, "--json", **options).stdout)

    def events(self, *words, **options):
        return [json.loads(line) for line in self(*words, "--json", **options).stdout.splitlines()]

    def detach(self, *options, agent="claude"):
        return self("run", "Go", "-a", agent, "-d", *options).stdout.strip()

    def start(self, *words):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return self._own(subprocess.Popen([HOSTLER, *words], cwd=self._workspace, text=True, **pipes))

    def terminal(self, *words, env=()):
        ours, theirs = os.openpty()
        self._stack.callback(os.close, ours)
        termios.tcsetwinsize(ours, (24, 80))
        argv = [sys.executable, "-c", _LOGIN, HOSTLER, *words]
        env = os.environ | {"TERM": "xterm"} | dict(env)
        process = self._own(subprocess.Popen(argv, cwd=self._workspace, env=env, stdin=theirs))
        os.close(theirs)
        return Terminal(ours, process)

    def _own(self, process):
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process


class Terminal:
    def __init__(self, descriptor, process):
        self.output = ""
        self._descriptor = descriptor
        self._process = process
        self._decode = codecs.getincrementaldecoder("utf-8")().decode
        self._seen = 0

    @property
    def rows(self):
        return rendered(self.output)

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._descriptor)[3] & termios.ECHO)

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def expect(self, text):
        """Wait until `text` is written, after whatever was expected last."""
        deadline = time.monotonic() + PATIENCE
        while (found := COLOURS.sub("", self.output).find(text, self._seen)) < 0:
            assert self._read(deadline), f"It ended without {text!r}:\n{self.output}"
        self._seen = found + len(text)

    def exit_code(self):
        deadline = time.monotonic() + PATIENCE
        while self._read(deadline):
            pass
        return self._process.wait()

    def _read(self, deadline):
        assert time.monotonic() < deadline, "\n".join(self.rows)
        assert select.select([self._descriptor], [], [], PATIENCE)[0], "\n".join(self.rows)
        try:
            self.output += self._decode(os.read(self._descriptor, 2**16))
        except OSError:  # the other side is closed
            return False
        return True


def read_until(pipe, text):
    for line in pipe:
        if text in line:
            return line
    raise AssertionError(f"It ended without {text!r}.")
