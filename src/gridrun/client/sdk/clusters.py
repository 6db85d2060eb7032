"""Clusters, for programs."""

from gridrun.client import cluster_context
from gridrun.client.api import Client
from gridrun.spec.clusters import ClusterView, InstanceTypeView


def list_clusters() -> list[ClusterView]:
    """Those that you may use, each as `grid -o json clusters` gives it."""
    with Client.from_environment() as client:
        return client.clusters.all()


def get_instance_types(cluster: str | None = None) -> list[InstanceTypeView]:
    """Each as `grid -o json instance-types` gives it. By default, of the cluster for your Runs."""
    with Client.from_environment() as client:
        name = cluster or cluster_context.current() or client.clusters.default()
        return client.clusters.instance_types(name)
