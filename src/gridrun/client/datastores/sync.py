"""One look at a followed bucket. The server runs this, with the name and origin as its input."""

import sys

from gridrun.client.api import Client
from gridrun.client.datastores.creating import Watcher, create_version
from gridrun.client.datastores.requests import CreateRequest
from gridrun.spec.errors import GridError
from gridrun.spec.wire import decode

if __name__ == "__main__":
    try:
        request = decode(sys.stdin.buffer.read(), CreateRequest)
        create_version(Client.from_environment(), request, Watcher(), is_sync=True)
    except (GridError, OSError) as error:
        sys.exit(str(error))
