"""A restore: a thread that reads the archive as the client sends it, in portions.

So no request is long or large, any may be sent again, and the server needs no room for the file.
"""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

import sqlalchemy as sa

from gridrun.server.backups import copy as copying
from gridrun.server.backups import publishing
from gridrun.server.backups.arrivals import Arrivals
from gridrun.server.backups.plan import Plan
from gridrun.server.db import tables as t
from gridrun.server.db.database import HEAD, revision_of, upgrade
from gridrun.server.installation import Installation
from gridrun.server.people.user import User
from gridrun.spec.backups import (
    DATABASE,
    PORTION,
    SUMMARY,
    Header,
    Member,
    Report,
    RestoreRequest,
    RestoreStatus,
    Summary,
    altered,
    read_archive,
    too_new,
)
from gridrun.spec.errors import Conflict, GridError, Refused, Unavailable

_log = logging.getLogger(__name__)

_ANSWER_SECONDS = 10  # well within a proxy's patience
_SILENCE_SECONDS = 600


class Restore:
    def __init__(self, site: Installation, user: User, name: str, request: RestoreRequest) -> None:
        self.user, self.name = user, name
        self._changed = threading.Condition()
        self._waiting, self._received = bytearray(), 0
        self._is_whole = self._is_cancelled = False
        self._outcome: Report | GridError | None = None
        threading.Thread(target=self._run, args=(site, request), daemon=True).start()

    @property
    def is_over(self) -> bool:
        return self._outcome is not None

    def feed(self, offset: int, data: bytes) -> RestoreStatus:
        """No data marks the end of the file. What finds no room in time must be sent again."""
        with self._changed:
            if offset == self._received and not data:
                self._is_whole = True
                self._changed.notify_all()
            has_room = self._changed.wait_for(
                lambda: self.is_over or (bool(data) and len(self._waiting) <= PORTION),
                _ANSWER_SECONDS,
            )
            if isinstance(self._outcome, GridError):
                raise type(self._outcome)(str(self._outcome))
            if has_room and offset == self._received and not self.is_over:
                self._waiting += data
                self._received += len(data)
                self._changed.notify_all()
            return RestoreStatus(received=self._received, report=self._outcome)

    def cancel(self) -> None:
        """Waits a little for its end. One that has all of the file may still finish."""
        with self._changed:
            self._is_cancelled = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: self.is_over, _ANSWER_SECONDS)

    def _read(self, size: int) -> bytes:
        with self._changed:
            has_come = self._changed.wait_for(
                lambda: len(self._waiting) >= size or self._is_whole or self._is_cancelled,
                _SILENCE_SECONDS,
            )
            if self._is_cancelled or not has_come:
                raise Conflict("The restore was cut off, or another took its place. Repeat it.")
            data = bytes(self._waiting[:size])
            del self._waiting[:size]
            self._changed.notify_all()
            return data

    def _run(self, site: Installation, request: RestoreRequest) -> None:
        outcome: Report | GridError
        try:
            outcome = restore(site, self.user, request, self._read)
        except Unavailable as error:  # which a client would wait out, in vain
            outcome = Refused(f"{error} The restore has stopped, and can be repeated.")
        except GridError as error:
            outcome = error
        except sa.exc.IntegrityError:
            outcome = publishing.changed_meanwhile()
        except Exception:
            _log.exception("A restore failed")
            outcome = Refused("The restore failed. The server's log says why.")
        with self._changed:
            self._outcome, self._waiting = outcome, bytearray()
            self._changed.notify_all()


def restore(
    site: Installation, user: User, request: RestoreRequest, read: Callable[[int], bytes]
) -> Report:
    header, members = read_archive(read)
    with contextlib.ExitStack() as held:
        copy = held.enter_context(_database(site, header, next(members, None)))
        plan = Plan(site, copy, header, user, request)
        site.collector.collect()  # what an earlier try left, and deletions that are under way
        held.callback(site.collect_soon.set)
        held.enter_context(site.collector.paused())
        arrivals = held.enter_context(contextlib.closing(Arrivals(plan)))
        publishing.add_teams(plan)
        arrivals.begin()
        summary = None
        for member in members:
            if member.name == SUMMARY:
                summary = member.document(Summary)
            else:
                arrivals.take(member)
        if summary is None or summary.failure:
            raise altered()
        for run in summary.deleted_runs:
            copy.execute(t.runs.delete().where(t.runs.c.id == run))
        if summary.deleted_runs:
            copying.drop_parts_of_absent_runs(copy)
        arrivals.finish()
        publishing.publish(plan, arrivals)
    return plan.report


@contextlib.contextmanager
def _database(site: Installation, header: Header, member: Member | None) -> Iterator[sa.Connection]:
    """The backup's, at today's revision."""
    if not (header.revision.isdecimal() and header.revision <= HEAD):
        raise too_new(header)
    if member is None or member.name != DATABASE:
        raise altered()
    with site.store.draft() as path:
        with open(path, "wb") as file:
            file.writelines(member.blocks)
        with copying.opened(path) as copy:
            # A view or a trigger could answer the checks in one way, and the copying in another.
            active = "SELECT 1 FROM sqlite_master WHERE type IN ('view', 'trigger')"
            if revision_of(copy) != header.revision or copy.exec_driver_sql(active).first():
                raise altered()
            if header.revision != HEAD:
                upgrade(copy, HEAD)
            yield copy
