import pytest

from hostler.execution import Access, Policy
from process.support import Trees


@pytest.fixture(params=["unsandboxed", "sandboxed"])
def trees(request, tmp_path, hostler_leak_check):
    return Trees(tmp_path, Policy({tmp_path: Access.WRITE}) if request.param == "sandboxed" else None)


@pytest.fixture(params=[None, (24, 80)], ids=["pipes", "pty"])
def pty(request):
    return request.param
