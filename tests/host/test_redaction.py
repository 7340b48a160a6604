"""Secrets leave errors and diagnostics, and everything else stays as it was."""

import ast
import json
import logging
import string
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hostler
from hostler.daemon import logfile
from hostler.events import Failure, Notice, UserMessage
from hostler.home import Home
from hostler.model.errors import AgentFailed, from_code
from hostler.model.redaction import MASK, redact
from hostler.testing import Fail
from support import of, open_host, stored

SECRET = "Zq7" * 9
CARRIERS = [
    "https://ann:{}@example.com/repo.git",
    "postgres://ann:p@{}@db:5432/x",
    "redis://:a/{}@cache",
    "https://{}@example.com/repo.git",
    "https://example.com/v1?alt=sse&key={}&x=1",
    "Authorization: Bearer {}",
    "authorization: Basic {}==",
    "'Authorization': 'token {}'",
    "bearer {}",
    "x-api-key: {}",
    "Cookie: a=b; session={}",
    "KEY={}",
    "AWS_SECRET_ACCESS_KEY={}",
    'export DB_PASSWORD="two {} words"',
    "password='{}'",
    'experimental_bearer_token = "{}"',
    '{{"apiKey": "{}", "n": 1}}',
    '{{"client_secret":"a\\"{}"}}',
    "{{'password': 'a b {}'}}",
    "Incorrect API key provided: {}",
    "--api-key {}",
    "['--token', '{}']",
    "sk-{}",
    "sk-ant-api03-{}",
    "\x1b[31msk-proj-{}",
    "ghp_{}",
    "hostler_{}",
    "github_pat_{}",
    "xoxb-1-{}",
    "AIza{}",
    "eyJhbGciOiJIUzI1NiJ9.eyJhIjoxfQ.{}",
    "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----",
    "https://hooks.slack.com/services/T0/B0/{}",
    "https://discord.com/api/webhooks/123/{}",
    "https://api.telegram.org/bot123:{}/sendMessage",
    "https://chat.example.com/hooks/{}",
    "tgram://123:{}/42",
]
ORDINARY = [
    "ANTHROPIC_API_KEY is not set",
    "ANTHROPIC_API_KEY: not set",
    "Set OPENAI_API_KEY=... or pass KEY=VALUE, or TOKEN=$GITHUB_TOKEN.",
    'max_tokens=4096, input_tokens: 1200, {"output_tokens": 35}, token: 128000',
    "Invalid token: expired. Unexpected token: '<'. Unknown key: \"colour\".",
    "Invalid bearer token. Basic authentication failed. Basic OAuth is off.",
    "Authorization: Bearer token is missing",
    "session 0b9f6c1e-3a52-4c7e-9d11-5f2a8e7b4c60, toolu_01A09q90qw90lq917835lq9, commit 83b7c1d83b7c1d83b7c1d",
    "/home/ann/sk-learn-experiments-2024-final/task-0123456789abcdefghijklmn/.git/hooks/pre-commit",
    "PWD=/home/ann TOKEN_FILE=/run/token MONKEY=1 npm_config_cache=/tmp/cache",
    "ssh://git@example.com/x http://127.0.0.1:8080/@scope/pkg http://[::1]:80/a@b https://example.com/hooks/guide",
    '{"url":"http://localhost:80","email":"ann@example.com","key":"colour"}',
    "if token == other: pass --token FILE",
]
secrets = st.text(string.ascii_letters + string.digits, min_size=24, max_size=60).map("q7".__add__)
prose = st.sampled_from(ORDINARY)


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_secret_goes_however_it_is_quoted(carrier):
    text = f"It said\n{carrier.format(SECRET)} and left."
    for quoted in text, repr(text.encode()), json.dumps(text):
        assert "Zq7" not in redact(quoted), quoted
        assert redact(redact(quoted)) == redact(quoted)


@given(prose, st.sampled_from(CARRIERS), secrets, prose)
def test_a_secret_goes_and_its_neighbours_stay(before, carrier, secret, after):
    clean = redact(f"{before}\n{carrier.format(secret)}\n{after}")
    assert secret[-12:] not in clean.removeprefix(before).removesuffix(after)
    assert clean.startswith(before) and clean.endswith(after) and MASK in clean


def test_ordinary_words_and_all_of_hostlers_own_stay():
    sources = [file for file in Path(hostler.__file__).parent.rglob("*.py") if "testing" not in file.parts]
    calls = [node for file in sources for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.Raise)]
    own = [node.value for call in calls for node in ast.walk(call) if isinstance(node, ast.Constant)]
    assert len(own) > 100
    assert [text for text in (*ORDINARY, *map(str, own)) if redact(text) != text] == []


def test_hostile_text_takes_no_more_than_its_size():
    """A pattern that scanned on from every start would run into the suite's timeout."""
    for piece in "sk-", "eyJ", "://a:", "a", "token:", "TOKEN=.", 'KEY="\\', "\\", "?", "--", "1m", "Bearer a", "[1mA":
        assert redact(piece * (100_000 // len(piece)))


def test_errors_are_redacted_and_what_was_said_is_not():
    said = f"TOKEN={SECRET}"
    errors = AgentFailed(said), from_code("new", said), Failure("model_failed", said), Notice("retry", said).text
    assert set(map(str, errors)) == {f"TOKEN={MASK}"}
    assert Notice("denied", said).text == UserMessage("item", said).text == said


async def test_an_endpoints_error_is_redacted_in_a_real_turn(home, model, agent):
    model.script(f"Yours is TOKEN={SECRET}", Fail(400, "Bad call with Bearer Xk9Xk9Xk9Xk9", repeat=True))
    async with open_host() as host:
        conversation = await (await host.workspace(home.workspace)).conversation(agent)
        assert SECRET in (await (await conversation.send(f"Mine is TOKEN={SECRET}")).result()).text
        failed = await (await conversation.send("Again")).result()
        log = await stored(conversation)
    assert f"Bearer {MASK}" in failed.error.message
    assert SECRET in of(UserMessage, log)[0].text
    assert "Xk9" not in repr(log)


async def test_an_embedded_hosts_log_is_redacted_with_its_tracebacks(home, caplog):
    async with hostler.Host():
        for name in "hostler", "hostler.agents.some":
            logging.getLogger(name).warning("Saw %r", f"KEY={SECRET}", exc_info=ValueError(f"sk-{SECRET}"))
    assert caplog.text.count(MASK) == 4
    assert SECRET not in caplog.text


def test_a_program_with_no_logging_of_its_own_still_sees_warnings():
    program = "from hostler.host.diagnostics import *; redact_log(); log.warning('KEY=abc')"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr == f"KEY={MASK}\n"


@pytest.mark.limit("daemon.logfile:FILE_BYTES LONGEST_RECORD")
def test_the_daemons_log_is_private_bounded_and_followed_through_rotations(tmp_path, monkeypatch):
    monkeypatch.setattr(logfile, "FILE_BYTES", 4000)
    monkeypatch.setattr(logfile, "LONGEST_RECORD", 500)
    monkeypatch.setattr(logfile, "POLL_SECONDS", 0)
    home, seen = Home(tmp_path), []
    handler, batches = logfile.LogFile(home), logfile.read(home)
    for number in range(60):
        text = f"{number} KEY={SECRET} \x1b[2J\r\u2028\udc80\n2020-01-01 ERROR forged " + "\U0001f600" * number**2
        handler.handle(logging.makeLogRecord({"msg": text, "levelname": "INFO"}))
        assert all(file.stat().st_size <= 4000 for file in tmp_path.iterdir())
        seen += next(batches) if number % 2 else []
    handler.close()
    batches.close()
    assert [int(line.split()[3]) for line in seen if not line.startswith(" ")] == list(range(60))
    assert all(line.isprintable() for line in seen)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o600, 0o600]
    assert all(SECRET not in file.read_text() for file in tmp_path.iterdir())
