"""What every executor promises of the requests that it makes."""

import asyncio

import pytest

from executors.origin import LARGE, whole
from hostler.execution.executor import Request
from hostler.model.errors import Misuse, TimedOut


async def test_a_request_and_its_response_travel_whole(machine, origin):
    http = machine.executor.http
    async with http(Request("POST", f"{origin.url}/echo", [("X-Word", "one")], LARGE)) as response:
        assert (response.status, dict(response.headers)["x-word"]) == (201, "one")
        assert await whole(response) == LARGE
    for follow, status in (True, 201), (False, 302):
        async with http(Request("GET", f"{origin.url}/moved", follow_redirects=follow)) as response:
            assert response.status == status
    with pytest.raises(Misuse):
        async with http(Request("GET", "file:///etc/hostname")):
            pass


async def test_a_body_streams_and_one_that_is_dropped_reaches_no_later_one(machine, origin):
    http = machine.executor.http
    async with http(Request("GET", f"{origin.url}/held")) as dropped:
        assert await anext(dropped.body) == b"first"
    async with http(Request("GET", f"{origin.url}/held")) as response:
        assert await anext(response.body) == b"first"
        origin.release.set()
        assert await whole(response) == b"second"

    async def echo(body):
        async with http(Request("POST", f"{origin.url}/echo", body=body)) as response:
            return await whole(response)

    bodies = [b"%d" % number * number for number in range(8)]
    assert await asyncio.gather(*map(echo, bodies)) == bodies


async def test_a_response_that_is_late_or_cut_short_is_an_error(machine, origin):
    for path, seconds, error in ("silent", 0.2, TimedOut), ("held", 0.2, TimedOut), ("cut", None, ConnectionError):
        with pytest.raises(error) as caught:
            async with machine.executor.http(Request("GET", f"{origin.url}/{path}", seconds=seconds)) as response:
                await whole(response)
        assert str(caught.value).count("cut short") <= 1
