"""`ls` among many conversations."""

import pytest

from hostler.testing import Fail
from many import fill_store


@pytest.mark.limit("cli.commands.parameters:RECENT")
def test_the_table_is_a_page_that_says_what_it_leaves_out_and_json_is_whole(home, cli):
    ids = fill_store(home, 130, archived={129})

    def table(*options):
        done = cli("ls", *options)
        return [row.split()[0] for row in done.stdout.splitlines()[1:]], done.stderr.strip()

    assert table() == (ids[:100], "And 29 more. To list them too: hostler ls --limit 0")
    assert table("--all", "-n", "2") == (ids[:2], "And 128 more. To list them too: hostler ls --all --limit 0")
    assert table("--limit", "0") == (ids[:129], "")
    assert [each["id"] for each in cli.json("ls")] == ids[:129]
    assert [each["id"] for each in cli.json("ls", "--limit", "1")] == ids[:1]

    def offered(begun):
        asking = {"_HOSTLER_COMPLETE": "bash_complete", "COMP_WORDS": f"hostler show {begun}", "COMP_CWORD": "2"}
        return [line.removeprefix("plain,") for line in cli(env=asking).stdout.split()]

    assert (offered(""), offered("m0012")) == (ids[:100], ids[120:])


def test_a_conversation_whose_last_turn_failed_says_so_until_one_completes(cli, model):
    def state():
        return cli("ls").stdout.splitlines()[1].split()[2]

    model.script(Fail(400, "No.", repeat=True))
    cli("wait", name := cli.detach(), code=1)
    cli("daemon", "stop")
    assert state() == "failed"
    model.script("Done.")
    assert "stdin is not sent" in cli("send", name, "Again", input=b"A piped log").stderr
    assert state() == "idle"
