"""Runs the personal server for GRID_HOME. Clients start it; users need not."""

import logging
import sys

from gridrun.server.personal import serve
from gridrun.spec.errors import GridError
from gridrun.spec.home import Home

if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("gridrun").setLevel(logging.INFO)
    try:
        serve(Home.from_environment())
    except GridError as error:
        sys.exit(str(error))
