"""A cloud's word that it is about to take this machine back."""

import contextlib
import http.client
import json
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

from gridrun.spec.errors import InvalidInput

Notice = tuple[str, float]  # words for the log, and the seconds left

# Both clouds answer here. A number needs no name server, and no search domain can redirect it.
_PROVIDER_ADDRESS = "169.254.169.254"
_POLL_SECONDS = 1.0
_ANSWER_SECONDS = 2.0
_GLANCE_SECONDS = 0.05
_LONGEST_ANSWER = 4096
_TOKEN_SECONDS = 21600
_AWS_LEAD_SECONDS = 120.0
_GCP_LEAD_SECONDS = 30.0


def watch_for_reclaim(
    cloud: str,
    address: str | None,
    over: threading.Event,
    on_notice: Callable[[str, float], None],
) -> None:
    """Block until `over` is set, or until a notice has been passed to `on_notice`, on this thread.

    `cloud` is "aws" or "gcp". `address` is HOST:PORT or http://HOST:PORT, and None means the
    provider's own. A service that fails, hangs or talks nonsense is asked again.
    """
    ask = notice_asker(cloud, address)
    notices: list[Notice] = []

    def poll() -> None:
        while not (over.is_set() or notices):
            if notice := ask():
                notices.append(notice)
            else:
                over.wait(_POLL_SECONDS)

    # A request cannot be interrupted, so it runs on a thread that nobody waits for.
    threading.Thread(target=poll, name="spot-notices", daemon=True).start()
    while not over.wait(_GLANCE_SECONDS):
        if notices:
            on_notice(*notices[0])
            return


def notice_asker(cloud: str, address: str | None) -> Callable[[], Notice | None]:
    """A function that asks once, and gives the notice that stands, if one is heard of."""
    if cloud not in _CLOUDS:
        raise InvalidInput(f"Spot notices of {cloud!r} are unknown. Use aws or gcp.")
    host = _PROVIDER_ADDRESS if address is None else address.removeprefix("http://").rstrip("/")
    service = _CLOUDS[cloud](host)

    def ask() -> Notice | None:
        try:
            return service.notice()
        except (OSError, ValueError, http.client.HTTPException):
            return None

    return ask


def aws_notice(answer: bytes, now: float) -> Notice | None:
    """What a body of `spot/instance-action` announces."""
    try:
        fields = json.loads(answer)
        action, when = fields["action"], datetime.fromisoformat(fields["time"])
        when = when.replace(tzinfo=when.tzinfo or UTC).astimezone(UTC)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None
    if action not in ("terminate", "stop", "hibernate"):
        return None
    # The bounds hold even if this machine's clock is wrong.
    left = min(max(when.timestamp() - now, 0.0), _AWS_LEAD_SECONDS)
    return f"AWS will reclaim this machine at {when:%H:%M:%S} UTC", left


class _Aws:
    def __init__(self, host: str) -> None:
        self._host = host
        self._token = ""

    def notice(self) -> Notice | None:
        status, answer = self._action() if self._token else (401, b"")
        if status == 401:  # what a token that has expired gets
            self._renew_token()
            status, answer = self._action()
        return aws_notice(answer, time.time()) if status == 200 else None

    def _action(self) -> tuple[int, bytes]:
        headers = {"X-aws-ec2-metadata-token": self._token} if self._token else {}
        return _request(self._host, "GET", "/latest/meta-data/spot/instance-action", headers)

    def _renew_token(self) -> None:
        """A container past the hop limit gets no token, and may still be served without one."""
        self._token = ""
        headers = {"X-aws-ec2-metadata-token-ttl-seconds": str(_TOKEN_SECONDS)}
        with contextlib.suppress(TimeoutError):
            status, answer = _request(self._host, "PUT", "/latest/api/token", headers)
            token = answer.decode("ascii", "replace").strip()
            if status == 200 and token.isascii() and token.isprintable():
                self._token = token


class _Gcp:
    def __init__(self, host: str) -> None:
        self._host = host

    def notice(self) -> Notice | None:
        path = "/computeMetadata/v1/instance/preempted"
        status, answer = _request(self._host, "GET", path, {"Metadata-Flavor": "Google"})
        if status != 200 or answer.strip() != b"TRUE":
            return None
        # The answer names no time, and may have stood since the last request.
        left = _GCP_LEAD_SECONDS - _POLL_SECONDS
        return f"Google Cloud will reclaim this machine within {_GCP_LEAD_SECONDS:.0f}s", left


_CLOUDS: dict[str, type[_Aws | _Gcp]] = {"aws": _Aws, "gcp": _Gcp}


def _request(host: str, method: str, path: str, headers: dict[str, str]) -> tuple[int, bytes]:
    """http.client knows no proxy and follows no redirect."""
    with contextlib.closing(http.client.HTTPConnection(host, timeout=_ANSWER_SECONDS)) as link:
        link.request(method, path, headers=headers)
        with link.getresponse() as response:
            return response.status, response.read(_LONGEST_ANSWER)
