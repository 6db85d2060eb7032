"""Whether a Run may be taken. Its spec comes from a client, which need not be ours."""

from gridrun.server.installation import Installation
from gridrun.spec.errors import InvalidInput, Refused
from gridrun.spec.run import LOCAL, LONGEST_GRACE, MOST_RETRIES, Needs, RunSpec


def resolve(site: Installation, cluster: str, needs: Needs) -> Needs:
    """`needs` with the cluster's defaults."""
    backend = site.backend(cluster)
    site.policy.check_cluster(cluster)
    needs.check()
    return backend.resolve(needs)


def check(site: Installation, spec: RunSpec) -> None:
    site.policy.check_cluster(spec.cluster)
    check_mounts(site, spec)
    if site.is_shared and not spec.environment.portable:
        raise Refused(
            "This Run was made for the machine and the Python of a personal server. "
            "Submit it again with `grid run`."
        )
    is_sane = (
        0 <= spec.grace <= LONGEST_GRACE
        and 0 <= spec.recovery.retries <= MOST_RETRIES
        and (spec.search.max_parallel is None or spec.search.max_parallel > 0)
        and len({one.snapshot for one in spec.datastores}) == len(spec.datastores)
    )
    if not is_sane:
        raise InvalidInput("The Run's grace, retries, max_parallel or Datastores are out of range.")


def check_mounts(site: Installation, spec: RunSpec) -> None:
    site.policy.check_mounts(spec.mounts, follow_links=spec.cluster == LOCAL)
