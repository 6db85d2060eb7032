"""The shared server's log."""

import logging

from gridrun.spec.server_settings import ServerSettings


def configure_logging(settings: ServerSettings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("gridrun").setLevel(settings.log_level.upper())
