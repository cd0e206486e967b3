"""On PYTHONPATH, this makes a process record and refuse every connection or lookup that would leave the machine."""

import os
import sys
import traceback
from pathlib import Path

LOG = Path(os.environ["OUTSIDE_LOG"])
LOCAL = (None, "", "127.0.0.1", "::1", "localhost")


def watch(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if (host.decode() if isinstance(host, bytes) else host) not in LOCAL:
        with LOG.open("a", encoding="utf-8") as log:
            log.write(f"{event} {host}\n{''.join(traceback.format_stack())}")
        raise PermissionError(f"the tests allow no contact with {host}")


# The file's presence shows that the watch was on.
LOG.touch()
sys.addaudithook(watch)
