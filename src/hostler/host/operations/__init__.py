"""One handler for each operation of `protocol`."""

from collections.abc import AsyncGenerator, Callable
from typing import Any

from hostler import protocol as ops
from hostler.host.core import Core
from hostler.host.operations import (
    agents,
    conversations,
    listing,
    machine,
    review,
    search,
    terminals,
    turns,
    watch,
    worktrees,
)

HANDLERS: dict[type[ops.Operation[Any]], Callable[[Core, Any], object]] = {
    ops.OpenWorkspace: lambda core, op: core.workspaces.open(op.path, op.on, op.environment),
    ops.UpdateWorkspace: lambda core, op: core.workspaces.update(op.workspace, op.revision, op.name, op.path),
    ops.ReadOffer: agents.read_offer,
    ops.ListSessions: agents.list_sessions,
    ops.Import: agents.import_session,
    ops.Archive: agents.archive,
    ops.Create: conversations.create,
    ops.Show: conversations.show,
    ops.ListConversations: listing.list_all,
    ops.CountConversations: listing.count,
    ops.Configure: conversations.configure,
    ops.Fork: conversations.fork,
    ops.Adopt: conversations.adopt,
    ops.ListSubagents: conversations.list_subagents,
    ops.History: conversations.history,
    ops.Close: conversations.close,
    ops.Remove: conversations.remove,
    ops.PlanRemoval: conversations.plan_removal,
    ops.Merge: worktrees.merge,
    ops.Diff: review.diff,
    ops.Rewind: review.rewind,
    ops.ReportUsage: lambda core, op: core.store.spending.report(op.by, op.since),
    ops.MeasureMemory: agents.measure_memory,
    ops.Start: turns.start,
    ops.Send: turns.send,
    ops.Steer: turns.steer,
    ops.ListQueue: turns.list_queue,
    ops.Withdraw: turns.withdraw,
    ops.Wait: turns.wait,
    ops.Stop: turns.stop,
    ops.ListRequests: turns.list_requests,
    ops.Respond: turns.respond,
    ops.ReturnTool: turns.return_tool,
    ops.Search: search.search,
    ops.ListAgents: machine.list_agents,
    ops.ListDirectories: machine.list_directories,
    ops.OpenTerminal: terminals.open_terminal,
    ops.WriteTerminal: lambda core, op: core.terminals.find(op.terminal).write(op.data),
    ops.ResizeTerminal: lambda core, op: core.terminals.find(op.terminal).resize(op.rows, op.columns),
    ops.CloseTerminal: terminals.close,
}

STREAMS: dict[type[ops.Streaming], Callable[[Core, Any], AsyncGenerator[list[bytes], None]]] = {
    ops.Events: turns.events,
    ops.ServeTools: turns.serve_tools,
    ops.Watch: watch.watch,
    ops.ReadTerminal: terminals.read,
}
