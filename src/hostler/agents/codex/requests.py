"""Codex's requests for approval or answers, and the replies to them."""

from collections.abc import Iterable

from hostler.agents.codex import tools
from hostler.agents.codex.frames import Item, Request
from hostler.model.details import Mcp, Option, Other, Question, Questions, ToolDetail
from hostler.model.prompts import Allow, Answer, Reply

COMMAND = "item/commandExecution/requestApproval"
PATCH = "item/fileChange/requestApproval"
PERMISSIONS = "item/permissions/requestApproval"
QUESTIONS = "item/tool/requestUserInput"
ELICITATION = "mcpServer/elicitation/request"


def describe(
    method: str, request: Request, calls: Iterable[Item], workspace: str
) -> tuple[str, ToolDetail | Questions, str | None] | None:
    """The tool, what it asks and its call among the thread's open `calls`. None for what hostler cannot ask a user."""
    item = request.item_id
    if method == COMMAND and request.command:
        return "exec_command", tools.shell(request.command, request.cwd, workspace), item
    if method == COMMAND and request.network_approval_context:
        return "network", Other(request.network_approval_context), item
    if method == PATCH and (patch := next((call for call in calls if call.id == item), None)):
        return "apply_patch", tools.edit(patch.changes, workspace), item
    if method == PERMISSIONS:
        return "request_permissions", Other(request.permissions), item
    if method == QUESTIONS:
        questions = (
            Question(each.question, each.header, tuple(Option(o.label, o.description) for o in each.options or ()))
            for each in request.questions
        )
        return "request_user_input", Questions(tuple(questions)), None
    if method == ELICITATION and request.meta and request.meta.get("codex_approval_kind") == "mcp_tool_call":
        server, tool, arguments = request.server_name, request.meta.get("tool_name"), request.meta.get("tool_params")
        same = (call.id for call in calls if (call.server, call.tool, call.arguments) == (server, tool, arguments))
        name = str(tool or request.message)
        return tools.mcp_name(server, name), Mcp(server, name, arguments), next(same, None)
    return None


def result(method: str, request: Request, reply: Reply) -> dict[str, object]:
    if method == QUESTIONS:
        answers = zip(request.questions, reply.answers if isinstance(reply, Answer) else (), strict=False)
        return {"answers": {question.id: {"answers": answer} for question, answer in answers}}
    allowed = isinstance(reply, Allow)
    if method == PERMISSIONS:
        return {"permissions": request.permissions if allowed else {}, "scope": "turn"}
    if method == ELICITATION:
        return {"action": "accept", "content": {}} if allowed else {"action": "decline"}
    return {"decision": "accept" if allowed else "decline"}
