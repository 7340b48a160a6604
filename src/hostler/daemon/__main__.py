"""`python -m hostler.daemon [--stay]` runs the daemon of `$HOSTLER_HOME` in the foreground."""

import logging
import logging.handlers
import sys

import uvloop

from hostler.daemon.server import serve
from hostler.home import Home
from hostler.model.errors import HostlerError


def main() -> int:
    home = Home()
    log = logging.handlers.RotatingFileHandler(home.log, maxBytes=2**20, backupCount=1, encoding="utf-8", delay=True)
    logging.basicConfig(level=logging.INFO, handlers=[log], format="%(asctime)s %(levelname)s %(message)s")
    logging.raiseExceptions = False  # a full disk is reported where it matters
    try:
        uvloop.run(serve(home, on_demand="--stay" not in sys.argv))
    except HostlerError as error:
        print(f"{error.code}: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
