"""The pytest plugin: the fixtures `model` and `home`, and the leak check.

Pytest loads it wherever hostler is installed, so it imports and changes nothing until a test asks.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Iterator
from contextlib import nullcontext
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from hostler.testing.home import IsolatedHome
    from hostler.testing.leaks import LeakCheck
    from hostler.testing.server import ScriptedModel

_LOOPS: pytest.StashKey[set[AbstractEventLoop]] = pytest.StashKey()
_CHECK: pytest.StashKey[LeakCheck] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("hostler_programs", "directories that hold the agents for the `home` fixture", type="paths")
    parser.addini("hostler_leak_check", "check every test for leaks, not only those that use `home`", type="bool")


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(request: pytest.FixtureRequest) -> Generator[None, object, object]:
    """Spare what a wider fixture makes in mid-test, and see the tasks of pytest-asyncio's loops before they close."""
    stash = request.config.stash
    with stash[_CHECK].exempt() if _CHECK in stash and request.scope != "function" else nullcontext():
        value = yield
    if "asyncio" in sys.modules and isinstance(value, sys.modules["asyncio"].Runner):
        loop = value.get_loop()
        stash.setdefault(_LOOPS, set()).add(loop)

        def closing() -> None:
            stash[_LOOPS].discard(loop)
            if _CHECK in stash:
                stash[_CHECK].end_tasks(loop)

        request.addfinalizer(closing)
    return value


@pytest.fixture(autouse=True)
def _hostler_leak_check_first(request: pytest.FixtureRequest) -> None:
    """Set the check up before the test's other fixtures, so that it runs after their clean-ups."""
    if request.config.getini("hostler_leak_check") or "hostler_leak_check" in request.fixturenames:
        request.getfixturevalue("hostler_leak_check")


@pytest.fixture
def hostler_leak_check(pytestconfig: pytest.Config) -> Iterator[LeakCheck]:
    """Fail the test if a process, task, thread or descriptor that it started outlives it."""
    from hostler.testing.home import replace_environment
    from hostler.testing.leaks import LeakCheck, adopting_orphans

    stash, environment = pytestconfig.stash, dict(os.environ)
    with adopting_orphans():
        check = stash[_CHECK] = LeakCheck(stash.setdefault(_LOOPS, set()))
        yield check
        del stash[_CHECK]
        replace_environment(environment)  # a `monkeypatch` that outlives `home` puts that home's values back
        leaks = check.finish()
    if leaks:
        pytest.fail("\n  ".join(["The test left these behind:", *leaks]), pytrace=False)


@pytest.fixture
def model() -> Iterator[ScriptedModel]:
    """A running scripted model."""
    from hostler.testing.server import ScriptedModel

    with ScriptedModel() as running:
        yield running


@pytest.fixture
def home(
    hostler_leak_check: LeakCheck,
    model: ScriptedModel,
    pytestconfig: pytest.Config,
    tmp_path_factory: pytest.TempPathFactory,
) -> Iterator[IsolatedHome]:
    """An active isolated home whose agents talk to `model`. A daemon that the test starts in it is stopped."""
    from hostler.testing.home import IsolatedHome, directories_of

    programs = pytestconfig.getini("hostler_programs") or directories_of("claude", "codex", "opencode")
    isolated = IsolatedHome(tmp_path_factory.mktemp("h"), model.url, programs)  # short, for the sockets under it
    with isolated.active():
        yield isolated
        hostler_leak_check.stop_daemon(isolated.hostler_home / "lock")
