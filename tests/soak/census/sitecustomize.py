"""Python runs this as it starts. In a soak's daemon, SIGUSR2 then writes what is on the heap to `$SOAK_CENSUS`."""

import sys


def count(*_):
    import gc
    import json
    import os

    from hostler.host.conversation import Conversation
    from hostler.host.core import Core

    gc.collect()
    census = {
        "blocks": sys.getallocatedblocks(),
        "modules": len(sys.modules),
        "conversations": sum(type(each) is Conversation for each in gc.get_objects()),
        "active": [each.record.id for core in gc.get_objects() if type(core) is Core for each in core.active],
    }
    with open(draft := f"{os.environ['SOAK_CENSUS']}.new", "w") as file:
        json.dump(census, file)
    os.rename(draft, os.environ["SOAK_CENSUS"])


if "hostler.daemon" in sys.orig_argv:
    import signal

    signal.signal(signal.SIGUSR2, count)
