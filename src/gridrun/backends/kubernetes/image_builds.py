"""The pod and the commands that make an image of a Run's Dockerfile."""

from gridrun.backends.base import Work
from gridrun.backends.kubernetes.api import Object
from gridrun.spec.errors import Refused
from gridrun.spec.kubernetes import KubernetesSettings

_BUILDER = "quay.io/buildah/stable:v1.41"


def check_possible(settings: KubernetesSettings) -> None:
    if not settings.registry:
        raise Refused(
            "This cluster has no registry for what --dockerfile builds. Give --image, or ask an "
            "operator for `grid edit cluster NAME --registry HOST/PATH`."
        )


def image_name(run: str, team: str, settings: KubernetesSettings) -> str:
    return f"{settings.registry.rstrip('/')}/{team.lower()}:{run}"


def make_builder(pod: Object, work: Work, settings: KubernetesSettings) -> None:
    """Changes `pod`, a pod's spec whose only container is the user's."""
    pod["containers"][0]["image"] = settings.builder_image or _BUILDER


def commands(work: Work, settings: KubernetesSettings) -> tuple[tuple[str, ...], ...]:
    assert work.image is not None and work.spec.dockerfile is not None
    buildah = ("buildah", "--storage-driver=vfs")
    file = f"--file={work.spec.dockerfile}"
    build = (*buildah, "build", "--isolation=chroot", file, f"--tag={work.image}", ".")
    return build, (*buildah, "push", work.image)
