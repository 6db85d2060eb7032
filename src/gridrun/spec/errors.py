"""One error type for each kind of thing that a user can mend."""


class GridError(Exception):
    """The work failed or was refused. The message names the cause, then what to do."""

    http_status = 400
    exit_status = 1


class InvalidInput(GridError, ValueError):
    """An option, a name or a sweep is malformed."""

    http_status = 422
    exit_status = 2


class ConfigError(GridError):
    """A file that the user wrote cannot be used. The message names the file and the line."""


class Refused(GridError):
    """The request is well formed, but past a limit or impossible here."""


class NotFound(GridError):
    http_status = 404


class Conflict(GridError):
    """The request does not fit the present state: a name is taken, or work is still live."""

    http_status = 409


class Unauthorized(GridError):
    http_status = 401


class Forbidden(GridError):
    http_status = 403


class TooLarge(GridError):
    http_status = 413


class Throttled(GridError):
    """This address has sent too many bad requests."""

    http_status = 429


class Incompatible(GridError):
    """The client and the server are too far apart. The message says which to upgrade."""


class Superseded(GridError):
    """The Placement that an agent speaks for is over, so its writes are refused."""

    http_status = 410


class Damaged(GridError):
    """Stored bytes are missing or do not match their hash."""

    http_status = 422


class Unavailable(GridError):
    """The server or its store cannot serve now. The same request may work later."""

    http_status = 503


class DiskFull(Unavailable):
    """Unlike other trouble with a store, this seldom passes by itself."""


class ServerFault(Unavailable):
    """The server met a bug. Agents keep their results and try again; people are soon told."""

    http_status = 500


class Unreachable(Unavailable):
    """No server answered, or it is stopping. The request may or may not have been carried out."""


def error_from_wire(kind: str, message: str) -> GridError:
    """Rebuild the error that a server sent by the name of its type."""
    known: list[type[GridError]] = [*GridError.__subclasses__(), *Unavailable.__subclasses__()]
    return next((error for error in known if error.__name__ == kind), GridError)(message)
