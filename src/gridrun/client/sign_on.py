"""Single sign-on, from a terminal."""

from collections.abc import Callable

from gridrun.client.http import Http


def is_offered(http: Http) -> bool:
    return False


def get_key(http: Http, tell: Callable[[str], None]) -> str:
    raise NotImplementedError
