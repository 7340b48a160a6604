import pytest

from exec_server.support import embedded, websocket


@pytest.fixture
async def url(caplog):
    async with embedded() as url:
        yield url
    assert [record.getMessage() for record in caplog.get_records("call")] == []


@pytest.fixture
async def stranger(url):
    async with websocket(url) as client:
        yield client


@pytest.fixture
async def client(stranger):
    return await stranger.greet()
