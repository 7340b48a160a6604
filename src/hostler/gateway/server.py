"""The gateway's HTTP routes."""

import asyncio
import logging
import math
import zlib
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from functools import partial

from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec.structs import replace

from hostler.gateway.codecs.chat import Chat
from hostler.gateway.codecs.messages import Messages, count_tokens
from hostler.gateway.codecs.responses import Responses
from hostler.gateway.codecs.writing import Exchange
from hostler.gateway.form import Json, Piece, Refusal
from hostler.gateway.runs import Runs
from hostler.model.errors import NotAllowed, TooLarge
from hostler.rpc.http import bearer_token, json_response, keep_alive

MAX_BODY = 32 * 2**20

_EITHER_HEADER = zlib.MAX_WBITS | 32
_HOLDER = web.RequestKey("holder", str)
_STREAM = {"Content-Type": "text/event-stream; charset=utf-8", "Cache-Control": "no-cache"}
_log = logging.getLogger(__name__)


def application(runs: Runs, holder_of: Callable[[str], str]) -> web.Application:
    """`holder_of` gives a token's name or raises `NotAllowed`. Serve with `handler_cancellation`, to see hang-ups."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            request[_HOLDER] = _holder(request, holder_of)
            return await handler(request)
        except Exception as error:
            return _refuse(request, error)

    # aiohttp would refuse an encoding that it lacks before any handler, in plain text.
    app = web.Application(middlewares=[guard], client_max_size=MAX_BODY, handler_args={"auto_decompress": False})
    app.on_shutdown.append(lambda _: runs.aclose())  # while its clients can still be told
    app.router.add_post("/v1/messages", partial(_answer, runs, Messages))
    app.router.add_post("/v1/messages/count_tokens", _count)
    app.router.add_post("/v1/chat/completions", partial(_answer, runs, Chat))
    app.router.add_post("/v1/responses", partial(_answer, runs, Responses))
    app.router.add_get("/v1/models", partial(_models, runs))
    app.router.add_get("/v1/models/{id:.+}", partial(_model, runs))
    return app


def _holder(request: web.Request, holder_of: Callable[[str], str]) -> str:
    """A client may send a key for another service in one header, beside the token in the other."""
    problem = "Send a token as `x-api-key` or as a bearer token. `hostler gateway` prints one."
    for token in request.headers.get("x-api-key"), bearer_token(request):
        if token and token.isascii():
            try:
                return holder_of(token)
            except NotAllowed as error:
                problem = str(error)
    raise Refusal(401, problem)


async def _body(request: web.Request) -> bytes:
    if (request.content_length or 0) > MAX_BODY:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
    body, encoding = await request.read(), request.headers.get("Content-Encoding", "identity").lower()
    if encoding in ("gzip", "deflate"):
        body = zlib.decompressobj(_EITHER_HEADER).decompress(body, MAX_BODY + 1)
    elif encoding != "identity":
        raise Refusal(400, f"The gateway cannot read the encoding {encoding!r}. Send gzip, deflate or none.")
    if len(body) > MAX_BODY:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY, len(body))
    return body


async def _answer(runs: Runs, read: Callable[[bytes], Exchange], request: web.Request) -> web.StreamResponse:
    exchange = read(await _body(request))
    ask = replace(exchange.ask, aside=request.headers.get("x-claude-code-request-class") in ("auxiliary", "compaction"))
    async with aclosing(runs.reply(ask, request[_HOLDER])) as batches:
        if exchange.streamed:
            return await _stream(request, exchange, batches)
        async for batch in batches:
            exchange.write(batch)
    return json_response(exchange.whole)


async def _stream(
    request: web.Request, exchange: Exchange, batches: AsyncGenerator[list[Piece], None]
) -> web.StreamResponse:
    opening = exchange.write(await anext(batches))  # until here, a failure can still have its own status
    response = web.StreamResponse(headers=_STREAM)
    keeping_alive = None
    try:
        await response.prepare(request)
        await response.write(opening)
        keeping_alive = asyncio.create_task(keep_alive(request, response))
        async for batch in batches:
            await response.write(exchange.write(batch))
    except ConnectionError:
        pass  # the client has hung up
    except Exception as error:
        with suppress(ConnectionError):
            await response.write(exchange.break_off(_refusal(request, error)))
    finally:
        if keeping_alive:
            keeping_alive.cancel()
    return response


async def _count(request: web.Request) -> web.Response:
    return json_response({"input_tokens": count_tokens(await _body(request))})


async def _models(runs: Runs, request: web.Request) -> web.Response:
    names = await runs.models()
    ends = {"first_id": names[0], "last_id": names[-1]} if names else {}
    return json_response({"object": "list", "data": [_described(name) for name in names], "has_more": False, **ends})


async def _model(runs: Runs, request: web.Request) -> web.Response:
    name = request.match_info["id"]
    if name not in await runs.models():
        raise Refusal(404, f"There is no model {name!r}. `GET /v1/models` lists them.", field="model")
    return json_response(_described(name))


def _described(name: str) -> Json:
    """With the fields of both vendors."""
    openai = {"object": "model", "created": 0, "owned_by": "hostler"}
    anthropic = {"type": "model", "created_at": "1970-01-01T00:00:00Z", "display_name": name, "lifecycle": "active"}
    return {"id": name, **openai, **anthropic}


def _refusal(request: web.Request, error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case web.HTTPNotFound():
            served = "/v1/messages, /v1/chat/completions, /v1/responses and /v1/models"
            return Refusal(404, f"There is no {request.path!r}. The gateway serves {served}.")
        case web.HTTPMethodNotAllowed():
            return Refusal(405, f"{request.path!r} takes {' or '.join(sorted(error.allowed_methods))}.")
        case web.HTTPRequestEntityTooLarge():
            return Refusal(413, f"The body is over the limit of {MAX_BODY // 2**20} MiB. Shorten the history.")
        case TooLarge():
            return Refusal(413, str(error))
        case web.RequestPayloadError() | ConnectionError() | zlib.error():
            return Refusal(400, "The body is cut short, or not in the encoding that its headers name.")
    _log.error("The gateway failed to answer %r", request.path, exc_info=error)
    return Refusal(500, "The gateway failed. The daemon's log says why.")


def _refuse(request: web.Request, error: Exception) -> web.Response:
    refusal = _refusal(request, error)
    anthropic = request.path.startswith("/v1/messages") or "anthropic-version" in request.headers
    protocol = Messages if anthropic else Responses if request.path.startswith("/v1/responses") else Chat
    status = 503 if refusal.status == 529 and not anthropic else refusal.status
    response = json_response(protocol.error(refusal), status)
    if refusal.retry_after is not None:
        response.headers["Retry-After"] = str(max(1, math.ceil(refusal.retry_after)))
    if isinstance(error, web.HTTPMethodNotAllowed):
        response.headers["Allow"] = error.headers["Allow"]
    return response
