"""Events in the shapes and orders that OpenCode 1.19.5 sends, and a translator to feed them to."""

import json

from hostler.agents.opencode import frames
from hostler.agents.opencode.timeline import Terms
from hostler.agents.opencode.tools import McpNames
from hostler.agents.opencode.translator import Translator
from hostler.agents.signals import Finished

COMPLETED = Finished("completed", anchor="1")


def event(kind, session="ses_S", **properties):
    return {
        "directory": "/w",
        "payload": {"id": "evt_1", "type": kind, "properties": {"sessionID": session, **properties}},
    }


def status(kind, session="ses_S", **more):
    return event("session.status", session, status={"type": kind, **more})


def echo(id="msg_U", session="ses_S", at=1):
    return event("message.updated", session, info={"id": id, "role": "user", "time": {"created": at}})


def assistant(id="msg_A", session="ses_S", **more):
    info = {"id": id, "role": "assistant", "parentID": "msg_U", "providerID": "p", "modelID": "m"}
    return event("message.updated", session, info=info | {"time": {"created": 1}} | more)


def closed(id="msg_A", **more):
    return assistant(id, time={"created": 1, "completed": 2}, **more)


def part(kind, id="prt_P", message="msg_A", session="ses_S", **more):
    return event("message.part.updated", session, part={"id": id, "messageID": message, "type": kind, **more})


def delta(text, id="prt_P"):
    return event("message.part.delta", messageID="msg_A", partID=id, field="text", delta=text)


def text(*chunks, kind="text", id="prt_P", message="msg_A"):
    end = part(kind, id, message, text="".join(chunks), time={"start": 1, "end": 2})
    return [part(kind, id, message, text=""), *(delta(chunk, id) for chunk in chunks), end]


def tool(name, state, given, session="ses_S", message="msg_A", call="1", **more):
    state = {"status": state, "input": given, **more}
    return part("tool", f"prt_T{call}", message, session, tool=name, callID=f"call_{call}", state=state)


def asked(permission, session="ses_S", **metadata):
    caller = {"messageID": "msg_A", "callID": "call_1"}
    return event("permission.asked", session, id="per_1", permission=permission, metadata=metadata, tool=caller)


def fault(name, message, **data):
    return {"name": name, "data": {"message": message, **data}}


BUSY = status("busy")
IDLE = [status("idle"), event("session.idle")]
HEARTBEAT = {"payload": {"type": "server.heartbeat", "properties": {}}}
BEGIN = [echo(), BUSY, assistant()]
END = [closed(finish="stop"), BUSY, *IDLE]


def idle():
    return Translator("ses_S", Terms({"p/m": 200_000}, McpNames(["docs", "docs_v2"], ["docs.a.b"])), 0, lambda: 0)


def prompted():
    translator = idle()
    translator.own.expect("msg_U")
    return translator


def feed(translator, *events):
    return [signal for each in events for signal in translator.receive(frames.decode(json.dumps(each).encode()))]


def turn(*events):
    return feed(prompted(), *BEGIN, *events, *END)[:-1]


REFUSED = fault("APIError", "nope", statusCode=400)
