"""The options that make a conversation's settings, and those that go with a prompt."""

from collections.abc import Callable
from typing import Any, get_args

import click

from hostler import protocol
from hostler.cli import files
from hostler.cli.commands.numbers import SECONDS, Amount, Whole
from hostler.cli.commands.parameters import F, agent_names, agent_option, chosen_host, directory, known_agent
from hostler.cli.prompt import read_prompt
from hostler.client.caller import environment
from hostler.model.prompts import MOST_RETRIES, Check, Prompt, check_of
from hostler.model.sandbox import MOST_PROCESSES, SandboxRules, located
from hostler.model.settings import Approve, Limits, Sandbox, Settings
from hostler.model.targets import target_of
from hostler.model.views import ConversationInfo

DEFAULTS = Settings()

_FILE = click.Path(dir_okay=False)
_RULE_OPTIONS = ("readable", "writable", "hidden", "allow_host", "close_network", "max_memory", "max_processes")


def _together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _absolute(context: click.Context, parameter: click.Parameter, path: str) -> str:
    is_elsewhere = context.params.get("on") or context.params.get("ray")  # that machine finds its own
    return path if is_elsewhere else directory(context, parameter, path)


def _positive(context: click.Context, parameter: click.Parameter, amount: float | None) -> float | None:
    if amount is not None and not 0 < amount < 1e15:
        raise click.BadParameter(f"{amount:g} is no limit that can be reached. Give a number above 0.")
    return amount


def _tools(context: click.Context, parameter: click.Parameter, tools: tuple[str, ...]) -> tuple[str, ...]:
    for tool in tools:
        if not all(tool.partition(".")):
            raise click.BadParameter(f"Write {tool!r} as SERVER.TOOL, such as docs.search.")
    return tools


def _wait_or_agent(context: click.Context, parameter: click.Parameter, choice: str | None) -> str | None:
    return choice if choice and choice.lower() == "wait" else known_agent(context, parameter, choice)


def _limits(prefix: str, stop: str) -> Callable[[F], F]:
    return _together(
        click.option(f"--{prefix}-seconds", type=SECONDS, metavar="N", callback=_positive, help=f"{stop} N seconds."),
        click.option(f"--{prefix}-tokens", type=Whole(1, 10**15), metavar="N", help=f"{stop} N tokens."),
        click.option(
            f"--{prefix}-cost", type=Amount("dollars"), metavar="USD", callback=_positive, help=f"{stop} this cost."
        ),
    )


def changeable_options(command: F) -> F:
    """What `changes_of` takes."""
    return _together(
        click.option("-m", "--model", metavar="NAME", help="The model. `hostler agents AGENT` lists them."),
        click.option("--mode", metavar="NAME", help="The agent's own mode, such as plan."),
        click.option("--effort", metavar="LEVEL", help="How hard the model reasons, such as low or high."),
        _limits("max", "Stop each turn after"),
        _limits("budget", "Stop the whole conversation after"),
    )(command)


def sandbox_options(command: F) -> F:
    """`cwd`, `sandbox`, and what `rules_of` takes."""
    path = click.Path(readable=False)
    return _together(
        click.option(
            "-C",
            "--cwd",
            type=click.Path(readable=False),
            metavar="DIRECTORY",
            default=".",
            callback=_absolute,
            help="The workspace. By default, the current directory.",
        ),
        click.option(
            "--sandbox",
            type=click.Choice(get_args(Sandbox), case_sensitive=False),
            default=DEFAULTS.sandbox,
            show_default=True,
            help="What the agent may write to.",
        ),
        click.option("--read", "readable", type=path, multiple=True, help="Let it read this too. Repeat for more."),
        click.option("--write", "writable", type=path, multiple=True, help="Let it write this too. Repeat for more."),
        click.option("--hide", "hidden", type=path, multiple=True, help="Hide this from it. Repeat for more."),
        click.option(
            "--allow-host", metavar="HOST", multiple=True, help="Close the network but for this. Repeat for more."
        ),
        click.option("--close-network", is_flag=True, help="Close the network but for the agent's model provider."),
        click.option("--max-memory", metavar="SIZE", help="Limit the memory of all its processes, such as 4G."),
        click.option(
            "--max-processes",
            type=Whole(1, MOST_PROCESSES),
            metavar="N",
            help="Limit the number of its processes and threads.",
        ),
    )(command)


def _agent_options(command: F) -> F:
    return _together(
        agent_option("claude, codex, opencode or your own."),
        click.option(
            "--on-usage-limit",
            metavar="wait|AGENT",
            callback=_wait_or_agent,
            shell_complete=agent_names,
            help="At a usage limit, go on when it resets, or with another agent.",
        ),
    )(command)


def _authority_options(command: F) -> F:
    return _together(
        click.option(
            "--approve",
            type=click.Choice(get_args(Approve), case_sensitive=False),
            default=DEFAULTS.approve,
            show_default=True,
            help="What happens when the agent asks for permission.",
        ),
        sandbox_options,
        click.option("--trust", is_flag=True, help="Load the workspace's own hooks, plugins and MCP servers."),
    )(command)


def ceiling_options(command: F) -> F:
    """`cwd`, and the part of what `settings_of` takes that bounds a director's children."""
    agent = agent_option("For a conversation that names none: claude, codex, opencode or your own.")
    return _together(agent, _authority_options, _limits("budget", "Stop the conversations after"))(command)


def settings_options(command: F) -> F:
    """`cwd`, and what `settings_of` takes."""
    return _together(_agent_options, common_options)(command)


def common_options(command: F) -> F:
    """Those of `settings_options` that choose no agent."""
    return _together(
        _authority_options,
        changeable_options,
        click.option("--instructions", metavar="TEXT", help="Add this to the agent's system prompt."),
        click.option("--instructions-file", type=_FILE, help="Add this file to the agent's system prompt."),
        click.option("--director", is_flag=True, help="Give it tools that start and direct other conversations."),
        click.option("--mcp-config", type=_FILE, multiple=True, help="Add the `mcpServers` of this JSON file."),
        click.option(
            "--allow-tool",
            "allowed_tools",
            metavar="SERVER.TOOL",
            multiple=True,
            callback=_tools,
            help="Let this MCP tool run unasked.",
        ),
    )(command)


def worktree_options(command: F) -> F:
    return _together(
        click.option("--worktree", is_flag=True, help="Work on a new branch, in a directory of its own."),
        click.option(
            "--setup", metavar="COMMAND", help="Prepare the worktree with this shell command, in the sandbox."
        ),
    )(command)


def target_options(command: F) -> F:
    """What `target_of` takes. `--on` is read first, since it says whose paths and agents the other options name."""
    return _together(
        click.option(
            "--on", metavar="TARGET", is_eager=True, help="Work on this execution server: its URL, or its command."
        ),
        click.option("--token-file", type=_FILE, help="The file that holds that server's token."),
    )(command)


def prompt_options(command: F) -> F:
    """What `prompt_of` takes."""
    return _together(click.argument("prompt"), answer_options)(command)


def answer_options(command: F) -> F:
    """What goes with a prompt."""
    return _together(
        click.option("--attach", type=_FILE, multiple=True, help="Send this image or file along. Repeat for more."),
        click.option("--output-schema", type=_FILE, help="Have the answer be JSON that fits this JSON schema."),
    )(command)


def check_options(command: F) -> F:
    """What `check_of` takes."""
    return _together(
        click.option("--check", metavar="COMMAND", help="The work must pass this shell command, in the sandbox."),
        click.option(
            "--retries",
            type=Whole(0, MOST_RETRIES),
            default=0,
            metavar="N",
            help="Show the agent a failed check up to N times.",
        ),
    )(command)


def opening_options(command: F) -> F:
    """What `opening_of` takes."""
    return _together(settings_options, worktree_options, target_options, prompt_options, check_options)(command)


def changes_of(now: Settings | ConversationInfo, /, **given: Any) -> dict[str, Any]:
    """The settings that were given, with the limits laid over those that hold `now`."""
    for name, prefix in ("turn_limits", "max"), ("limits", "budget"):
        seconds, tokens, cost = (given.pop(f"{prefix}_{unit}", None) for unit in ("seconds", "tokens", "cost"))
        if seconds or tokens or cost:
            old: Limits = getattr(now, name)
            given[name] = Limits(
                seconds=seconds or old.seconds, tokens=tokens or old.tokens, cost_usd=cost or old.cost_usd
            )
    return {name: value for name, value in given.items() if value is not None}


def rules_of(allow_host: tuple[str, ...], close_network: bool, *, here: bool = True, **given: Any) -> SandboxRules:
    rules = SandboxRules(allowed_hosts=allow_host if allow_host or close_network else None, **given)
    return located(rules) if here and not chosen_host() else rules


def settings_of(
    instructions: str | None = None,
    instructions_file: str | None = None,
    mcp_config: tuple[str, ...] = (),
    *,
    here: bool = True,
    **given: Any,
) -> Settings:
    from_file = None if instructions_file is None else files.read_text(instructions_file).strip()
    rules = rules_of(here=here, **{name: given.pop(name) for name in _RULE_OPTIONS})
    return Settings(
        sandbox_rules=rules,
        instructions="\n\n".join(filter(None, (from_file, instructions))),
        mcp_servers={name: server for path in mcp_config for name, server in files.read_mcp_servers(path).items()},
        **changes_of(DEFAULTS, **given),
    )


def prompt_of(prompt: str, attach: tuple[str, ...], output_schema: str | None, check: Check | None = None) -> Prompt:
    from hostler.client.attachments import read_attachments

    schema = None if output_schema is None else files.read_object(output_schema)
    attachments = read_attachments(attach)
    return Prompt(read_prompt(prompt), attachments, output=schema, check=check)


def opening_of(
    prompt: str,
    attach: tuple[str, ...],
    output_schema: str | None,
    check: str | None,
    retries: int,
    cwd: str,
    worktree: bool,
    setup: str | None,
    on: str | None,
    token_file: str | None,
    **given: Any,
) -> tuple[protocol.Create, Prompt]:
    """A new conversation, and its first prompt."""
    target = target_of(on, token_file)
    create = protocol.Create(cwd, settings_of(here=not target, **given), environment(), target, worktree, setup)
    return create, prompt_of(prompt, attach, output_schema, check_of(check, retries))
