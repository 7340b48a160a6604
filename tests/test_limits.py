"""docs/limits.md states the figures that the source holds, leaves none out, and has them tested."""

import re
import resource
import subprocess
from pathlib import Path
from pkgutil import resolve_name

import msgspec
import pytest

from capped import CAP

ROOT = Path(__file__).parent.parent
ROWS = re.findall(
    r"^\| (?!\*\*|What \|)(.*?) \| (.*?) \| (.*) \|$", (ROOT / "docs/limits.md").read_text(), re.MULTILINE
)
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "days": 86_400}
TIME_OUT = re.compile(r"(SECONDS|MINUTES|PATIENCE)$", re.IGNORECASE)
NAMED_AS_A_LIMIT = re.compile(r"_?(MAX|MOST|LONGEST|LARGEST|LEAST|KEPT)\w*|\w+_LIMIT")

# Named like limits, but they bound only how a thing is done or worded, or are an agent's or the system's own.
INTERNAL = {
    *("agents.claude.bare:_LARGEST_ERROR", "agents.claude.replies:LARGEST_RESULT", "agents.claude.history:_MAX_META"),
    *("agents.claude.request:_LARGEST_BODY", "agents.claude.state:_LONGEST_NAME", "agents.codex.stripped:_NO_LIMIT"),
    *("agents.claude.options:LONGEST_TIMER", "agents.opencode.driver:_LONGEST_TIMER", "agents.diffs:_MAX_COMPARISONS"),
    *("channel.records:GAP_LIMIT", "gateway.codecs.responses:_LONGEST_NAME", "home:LONGEST_ADDRESS"),
    *("execution.files.local:MAX_OFFSET", "execution.files.sandbox:MAX_SLOW_CALLS", "execution.http:MAX_CHUNK"),
    *("execution.layout:MAX_LINKS", "execution.pool:MAX_IDLE", "execution.warm:MAX_FORKS"),
    *("execution.remote.session:MOST_TRIES", "execution.server.output:LONGEST_WAIT_MS"),
    *("fleet.cluster_copies:MAX_OUTPUT", "host.git.run:MAX_NAMED", "host.planted:MAX_NAMED"),
    *("process.keeper:MAX_DESCRIPTORS", "testing.server:_MAX_BODY", "model.sandbox:MOST_MEMORY"),
    *("agents.claude.request:_LEAST_THINKING", "agents.codex.items:_KEPT_SCHEMA_BYTES", "host.shell:KEPT_BYTES"),
    *("client.relayed:LONGEST_PAUSE_SECONDS", "remote.uplink:LONGEST_PAUSE", "execution.remote.child:MOST_TICKS"),
    *("execution.remote.session:LONGEST_PAUSE", "channel.envelope:OVER_LIMIT"),
}


def names_in(remark):
    return re.findall(r"[\w.]+:[\w.]+", remark.partition("<!--")[2])


LISTED = {name for _, _, remark in ROWS for name in names_in(remark)}


def value_of(name):
    owner, _, field = name.rpartition(".")
    shape = resolve_name(f"hostler.{owner}") if ":" in owner else None
    if not isinstance(shape, type):
        return resolve_name(f"hostler.{name}")
    if issubclass(shape, msgspec.Struct):
        return next(each.type.le for each in msgspec.inspect.type_info(shape).fields if each.name == field)
    return getattr(shape(), field)


def figures_in(limit):
    return re.findall(r"(\d[\d,]*) ?(\w*)", limit)


def marked():
    """A mark names a module, and then any number of its constants."""
    for path in (ROOT / "tests").rglob("test_*.py"):
        for arguments in re.findall(r"^@pytest\.mark\.limit\((.*?)\)$", path.read_text(), re.MULTILINE | re.DOTALL):
            for module, constants in re.findall(r'"([\w.]+):(.*?)"', arguments):
                yield from (f"{module}:{constant}" for constant in constants.split())


def test_each_figure_is_that_of_its_constant():
    assert len(ROWS) > 100
    for what, limit, remark in ROWS:
        stated = [int(number.replace(",", "")) * UNITS.get(unit, 1) for number, unit in figures_in(limit)]
        assert stated == [value_of(name) for name in names_in(remark)], what


def test_each_constant_that_is_named_as_a_limit_has_a_row():
    source = ROOT / "src/hostler"
    constants = {
        f"{'.'.join(path.relative_to(source).with_suffix('').parts).removesuffix('.__init__')}:{name}"
        for path in source.rglob("*.py")
        for names in re.findall(r"^(\w[\w, ]*)(?:: \w+)? = \d", path.read_text(), re.MULTILINE)
        for name in filter(NAMED_AS_A_LIMIT.fullmatch, names.split(", "))
    }
    assert constants - LISTED - INTERNAL == set(), "Give each a row in docs/limits.md."


def test_a_test_goes_past_each_limit_but_the_time_outs_under_a_memory_cap():
    needed, tested = {name for name in LISTED if not TIME_OUT.search(name)}, set(marked())
    assert needed - tested == set(), "Name each in the `limit` mark of a test that goes past it."
    assert tested - LISTED == set(), "These are marked, but have no row."


def test_the_servers_read_json_only_through_the_guarded_decode():
    source = ROOT / "src/hostler"
    faces = "acp channel daemon execution/server gateway mcp protocol relay remote rpc web"
    unguarded = {
        str(path.relative_to(source))
        for face in faces.split()
        for path in (source / face).rglob("*.py")
        if re.search(r"\bjson(rpc)?\.(decode|Decoder|loads?)\(|\.(receive_)?json\(", path.read_text())
    }
    read_our_own_json = {"acp/tools.py", "channel/paired.py", "web/api.py", "web/export.py"}
    assert unguarded - read_our_own_json == {"rpc/jsonrpc.py"}, "Use `model.nesting.decode_json`."


@pytest.mark.limit()
def test_the_mark_caps_a_test_and_the_programs_that_it_starts():
    with pytest.raises(MemoryError):
        bytearray(2 * CAP)
    cap, _ = resource.getrlimit(resource.RLIMIT_DATA)
    assert int(subprocess.check_output("ulimit -d", shell=True)) == cap // 1024
