import errno

import pytest

from gridrun.agent.data_pod import exit_status
from gridrun.snapshots.cache import Crowded, DoesNotFit
from gridrun.spec.data_sidecar import NO_ROOM, TRY_AGAIN
from gridrun.spec.errors import Damaged, GridError, Unavailable


@pytest.mark.parametrize(
    ("cause", "status"),
    [
        (DoesNotFit(), 1),
        (Damaged(), 1),
        (OSError(errno.EROFS, ""), 1),
        (Crowded(), NO_ROOM),
        (Unavailable(), TRY_AGAIN),
        (OSError(errno.ENOSPC, ""), TRY_AGAIN),
    ],
)
def test_the_sidecar_asks_for_another_pod_only_where_one_might_do_better(cause, status):
    error = GridError("the Datastore cannot be attached")
    error.__cause__ = cause
    assert exit_status(error) == status
