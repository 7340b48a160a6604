"""The routes of the web face: the page, its login and its socket, and the API."""

from functools import partial
from pathlib import Path

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from hostler.model.errors import NotAllowed
from hostler.model.nesting import decode_json
from hostler.rpc.http import json_response
from hostler.rpc.lines import MAX_LINE
from hostler.web import STATIC
from hostler.web.api import answer, link_of
from hostler.web.door import Door
from hostler.web.failures import Stranger, failure
from hostler.web.files import serve_file
from hostler.web.openapi import document
from hostler.web.routes import ROUTES
from hostler.web.socket import serve_socket

LOGIN_BYTES = 2**20
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data: blob:; connect-src 'self'; "
    "font-src 'self'; manifest-src 'self'; worker-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Login(msgspec.Struct, frozen=True):
    code: str
    token: str | None = None


def application(door: Door, static: Path = STATIC) -> web.Application:
    """Serve it with `handler_cancellation`, so that a wait or a stream ends when its caller leaves."""
    app = web.Application(middlewares=[_typed_errors], client_max_size=MAX_LINE)
    app.on_response_prepare.append(_protect)
    app.router.add_post("/api/login", partial(_log_in, door))
    app.router.add_get("/api/socket", partial(serve_socket, door), allow_head=False)
    app.router.add_get("/api/openapi.json", partial(_describe, door))
    for route in ROUTES:
        app.router.add_route(route.verb, route.path, partial(answer, door, route))
    app.router.add_get("/{file:(?!api/).*}", partial(serve_file, static))
    return app


@web.middleware
async def _typed_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except Exception as error:
        return failure(request, error)


async def _protect(request: web.Request, response: web.StreamResponse) -> None:
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)


async def _describe(door: Door, request: web.Request) -> web.Response:
    link_of(door, request)
    return web.Response(body=document(), content_type="application/json")


async def _log_in(door: Door, request: web.Request) -> web.Response:
    body = await request.clone(client_max_size=LOGIN_BYTES).read()
    login = decode_json(body, Login, 'A login is {"code": CODE}')
    try:
        return json_response({"token": door.log_in(login.code, login.token)})
    except NotAllowed as error:
        raise Stranger(str(error)) from None
