"""What the sandbox costs: hostler with `sandbox="workspace"`, beside hostler with `sandbox="off"`."""

from benchmarks import script
from benchmarks.report import Result
from benchmarks.stage import HOSTLER, WITHOUT, Runner, Stage
from benchmarks.timing import interleave, medians

TESTS = f"""
import subprocess, pytest

@pytest.mark.parametrize("number", range({script.TESTS}))
def test_files_and_a_child(number, tmp_path):
    (tmp_path / "file").write_text(str(number))
    assert int(subprocess.check_output(["cat", tmp_path / "file"])) == number
"""


async def cost(stage: Stage, agent: str, repeats: int) -> list[Result]:
    async def converse(runner: Runner) -> float:
        seconds = await runner.open()
        await runner.client.call("close")
        return seconds

    async with stage.runner(HOSTLER, agent) as inside, stage.runner(HOSTLER, agent) as outside:
        runners = {HOSTLER: inside, WITHOUT: outside}
        for runner, sandbox in (inside, "workspace"), (outside, "off"):
            (runner.home.workspace / "test_things.py").write_text(TESTS)
            await runner.client.call("configure", {"sandbox": sandbox, "approve": "auto"})
            await converse(runner)
        new = await interleave(runners, repeats, converse)
        for runner in runners.values():
            await runner.open()
        warm = await interleave(runners, 4 * repeats, lambda runner: runner.client.call("turn"), settle=0.03)
        tests = await interleave(runners, repeats, lambda runner: runner.client.call("turn", script.TEST))
    return [
        Result("New conversation in the sandbox", agent, medians(new), "ms", 1.15, WITHOUT),
        Result("Warm turn in the sandbox", agent, medians(warm), "ms", 1.05, WITHOUT),
        Result(f"A turn that runs {script.TESTS} tests in the sandbox", agent, medians(tests), "ms", 1.05, WITHOUT),
    ]
