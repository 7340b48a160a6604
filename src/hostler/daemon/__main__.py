"""`python -m hostler.daemon [--stay] [--wait]` runs the daemon of `$HOSTLER_HOME` in the foreground."""

import fcntl
import gc
import logging
import sys

import uvloop

from hostler.daemon.logfile import LogFile
from hostler.daemon.server import serve
from hostler.daemon.tidying import share_one_heap
from hostler.home import Home
from hostler.model.errors import HostlerError
from hostler.process.descriptors import allow_descriptors

log = logging.getLogger("hostler")


def main() -> int:
    home = Home()
    logging.basicConfig(level=logging.INFO, handlers=[LogFile(home)])
    logging.raiseExceptions = False  # a full disk is reported where it matters
    allow_descriptors()
    share_one_heap()
    gc.freeze()  # or each full collection would hold up every stream while it searches the modules
    try:
        if "--wait" in sys.argv:
            _wait_for(home)
        uvloop.run(serve(home, on_demand="--stay" not in sys.argv))
    except HostlerError as error:
        return _fail(error)
    except Exception as error:
        log.exception("The daemon failed")
        return _fail(HostlerError(f"The daemon failed: {error!r}. See {home.log}."))
    return 0


def _wait_for(home: Home) -> None:
    """Under a service manager, let a host that already owns the home finish its work, and take over after it."""
    home.create()
    with open(home.lock, "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


def _fail(error: HostlerError) -> int:
    print(f"{error.code}: {error}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
