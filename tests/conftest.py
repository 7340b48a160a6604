import gc
import os
from contextlib import nullcontext

import pytest
from hypothesis import HealthCheck, settings

from capped import CAP, growing_by_at_most
from hostler.model.errors import SandboxUnavailable
from hostler.testing import loopback_only
from relayed import Remote, running_relay

pytest_plugins = ["pytester"]

AGENTS = ["claude", "codex", "opencode"]

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=50, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("quick")


def pytest_configure(config):
    (programs,) = config.getini("hostler_programs")
    if missing := [agent for agent in AGENTS if not (programs / agent).exists()]:
        raise pytest.UsageError(f"The tests need {', '.join(missing)} in {programs}. Run `make test` to install them.")
    try:
        loopback_only()
    except SandboxUnavailable as error:
        raise pytest.UsageError(f"The tests run offline. {error}") from error


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What the tests import lives to the end. Searching it for garbage would be a third of a second each time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def _memory_cap(request):
    mark = request.node.get_closest_marker("limit")
    with growing_by_at_most(mark.kwargs.get("cap", CAP)) if mark else nullcontext():
        yield


@pytest.fixture
def home(home):
    """Bun's optimizing compilers are a fifth of OpenCode's start, and no agent lives long enough here to gain."""
    os.environ["BUN_JSC_useDFGJIT"] = home.env["BUN_JSC_useDFGJIT"] = "0"  # noqa: SIM112
    os.environ["HOSTLER_NO_SPARES"] = home.env["HOSTLER_NO_SPARES"] = "1"  # nor would any be used
    return home


@pytest.fixture(params=AGENTS)
def agent(request):
    return request.param


@pytest.fixture
def remote(home):
    with running_relay() as relay:
        yield Remote(relay)
