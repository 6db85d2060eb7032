"""Whether a Run may be taken. Its spec comes from a client, which need not be ours."""

import dataclasses

from gridrun.server import cluster_views
from gridrun.server.installation import Installation
from gridrun.server.people.user import User
from gridrun.spec.errors import Forbidden, InvalidInput, Refused
from gridrun.spec.run import LOCAL, LONGEST_GRACE, MOST_RETRIES, RunSpec


def admit(site: Installation, user: User, spec: RunSpec) -> tuple[RunSpec, list[str]]:
    """The spec with its cluster and that cluster's defaults, and warnings for the user."""
    spec = dataclasses.replace(spec, cluster=spec.cluster or cluster_views.default_for(site, user))
    warnings = check(site, user, spec)
    needs = site.clusters[spec.cluster].backend.resolve(spec.needs)
    return dataclasses.replace(spec, needs=needs), warnings


def check(site: Installation, user: User, spec: RunSpec) -> list[str]:
    cluster, team = cluster_views.find(site, user, spec.cluster), site.people.team_names[user.team]
    site.policy.check_cluster(spec.cluster)
    if not cluster.is_open_to(team):
        raise Forbidden(f"The cluster {cluster.name} is not open to the team {team}.")
    if cluster.deletion:
        raise Refused(f"The cluster {cluster.name} is being deleted. Choose another.")
    if cluster.opened is None:
        raise Refused(f"The cluster {cluster.name} is broken. {cluster.trouble}")
    check_mounts(site, spec)
    if site.is_shared and not spec.environment.portable:
        noun, command = ("Session", "session create") if spec.session else ("Run", "run")
        raise Refused(
            f"This {noun} was made for the machine and the Python of a personal server. "
            f"Submit it again with `grid {command}`."
        )
    is_sane = (
        0 <= spec.grace <= LONGEST_GRACE
        and 0 <= spec.recovery.retries <= MOST_RETRIES
        and (spec.search.max_parallel is None or spec.search.max_parallel > 0)
        and len({one.snapshot for one in spec.datastores}) == len(spec.datastores)
    )
    if not is_sane:
        raise InvalidInput("The Run's grace, retries, max_parallel or Datastores are out of range.")
    spec.check()
    return cluster.backend.review(spec, team)


def check_mounts(site: Installation, spec: RunSpec) -> None:
    site.policy.check_mounts(spec.mounts, follow_links=spec.cluster == LOCAL)
