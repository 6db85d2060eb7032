"""A copy of some of a cluster's objects, which a watch keeps current."""

import logging
import threading
from collections.abc import Callable, Mapping

from gridrun.backends.kubernetes.api import Api, ApiRefusal, Object
from gridrun.spec.errors import GridError

_log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5.0
_REFUSED_PAUSE = 15.0


class Mirror:
    """Its objects stay as they last were while `trouble` says why they may be out of date."""

    def __init__(
        self,
        api: Api,
        path: str,
        selectors: Mapping[str, str],
        *,
        on_change: Callable[[], None] = lambda: None,
        on_gone: Callable[[Object], None] = lambda last: None,
        wanted: Callable[[Object], bool] = lambda one: True,
    ) -> None:
        self.trouble: str | None = f"Kubernetes at {api.address} has not answered yet."
        self.has_tried = threading.Event()
        self._api, self._path, self._selectors = api, path, selectors
        self._on_change, self._on_gone, self._wanted = on_change, on_gone, wanted
        self._objects: dict[str, Object] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._follow, name=f"watch {path}", daemon=True).start()

    def objects(self) -> list[Object]:
        return list(self._objects.values())

    def close(self) -> None:
        self._closed.set()

    def _follow(self) -> None:
        pause = 0.0
        while not self._closed.wait(pause):
            try:
                version = self._list()
                pause = _FIRST_PAUSE
                while not self._closed.is_set():
                    version = self._watch(version)
            except ApiRefusal as error:
                if error.status != 410:
                    self._fail(f"Kubernetes refuses the server: {error}.")
                    pause = _REFUSED_PAUSE
            except Exception as error:  # or the cluster would look frozen for good
                if not isinstance(error, GridError):
                    _log.exception("Cannot watch %s", self._path)
                self._fail(str(error))
                pause = min(max(pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)

    def _list(self) -> str:
        items, version = self._api.all_of(self._path, self._selectors)
        now = {one["metadata"]["uid"]: _lean(one) for one in items if self._wanted(one)}
        for uid in self._objects.keys() - now.keys():
            self._on_gone(self._objects[uid])
        self._objects, self.trouble = now, None
        self.has_tried.set()
        self._on_change()
        return version

    def _watch(self, version: str) -> str:
        for change, one in self._api.watch(self._path, self._selectors, version):
            version = one["metadata"]["resourceVersion"]
            if self._closed.is_set():
                break
            if change == "BOOKMARK" or not self._wanted(one):
                continue
            if change == "DELETED":
                self._on_gone(one)
                self._objects.pop(one["metadata"]["uid"], None)
            else:
                self._objects[one["metadata"]["uid"]] = _lean(one)
            self._on_change()
        return version

    def _fail(self, trouble: str) -> None:
        is_news, self.trouble = trouble != self.trouble, trouble
        self.has_tried.set()
        if is_news and not self._closed.is_set():
            self._on_change()


def _lean(one: Object) -> Object:
    one["metadata"].pop("managedFields", None)
    if isinstance(status := one.get("status"), dict):
        status.pop("images", None)
    return one
