"""States of a pod that the test bed cannot bring about, or not quickly."""

import pytest

from gridrun.backends.base import Phase
from gridrun.backends.kubernetes.reasons import Sight, observe

STARTED = 1_800_000_000  # the pod's startTime
RUNS = {"running": {}}


def pod(state, *conditions, limit=None, **status):
    main = {"name": "main", "image": "my/torch", "resources": {"limits": {"memory": limit}}}
    return {
        "metadata": {},
        "spec": {"nodeName": "gpu-3", "containers": [main]},
        "status": {
            "startTime": "2027-01-15T08:00:00Z",
            "containerStatuses": [{"name": "main", "state": state}],
            "conditions": list(conditions),
            **status,
        },
    }


def seen(pod, *, after=0, **more):
    return observe(Sight(index=0, job={}, pod=pod, now=STARTED + after, **more))


def disrupted(reason):
    return {"type": "DisruptionTarget", "status": "True", "reason": reason}


def killed(reason="Error"):
    return {"terminated": {"exitCode": 137, "reason": reason}}


def pulling(message):
    return pod({"waiting": {"reason": "ErrImagePull", "message": message}})


@pytest.mark.parametrize(
    ("ended", "reason", "cause"),
    [
        (
            pod(killed("OOMKilled"), limit="2Gi"),
            "out of memory: it reached its limit of 2 GiB",
            "script",
        ),
        (pod(killed("OOMKilled")), "out of memory: gpu-3 had none left", "script"),
        (pod(killed(), disrupted("PreemptionByScheduler")), "was preempted on gpu-3", "preempted"),
        (pod(killed(), disrupted("DeletionByPodGC")), "its machine, gpu-3, was lost", "lost"),
        (
            pod(killed(), reason="Evicted", message="The node was low on resource: memory."),
            "was evicted from gpu-3: The node was low on resource: memory",
            "preempted",
        ),
        (
            pod(
                killed(),
                reason="Evicted",
                message='Usage of EmptyDir volume "a" exceeds the limit "1".',
            ),
            "was evicted from gpu-3 for its use of the disk",
            "script",
        ),
        (pod({}, phase="Failed", reason="OutOfcpu"), "its pod ended on gpu-3: OutOfcpu", "lost"),
        (
            pulling('failed to resolve reference "x": x: not found'),
            "cannot pull the image my/torch: x: not found; check",
            None,
        ),
        (
            pulling("no match for platform in manifest: not found"),
            "the image my/torch is built for another CPU",
            None,
        ),
    ],
)
def test_each_end_has_its_reason_and_says_whether_another_try_may_help(ended, reason, cause):
    end = seen(ended)
    assert (end.phase, end.reason[: len(reason)], end.cause) == (Phase.ENDED, reason, cause)


def test_a_registry_that_is_busy_is_waited_for_but_not_for_ever():
    busy = pulling("429 Too Many Requests")
    assert seen(busy, after=200).phase == Phase.STARTING
    assert seen(busy, after=400).phase == Phase.ENDED


def test_a_pod_whose_kubelet_is_silent_has_ended_only_if_its_agent_is_silent_too():
    ready = {"type": "ContainersReady", "status": "True"}
    assert seen(pod(RUNS, ready, {"type": "Ready", "status": "True"})).phase == Phase.RUNNING
    lost = seen(pod(RUNS, ready, {"type": "Ready", "status": "False"}))
    assert (lost.phase, lost.is_doubtful) == (Phase.ENDED, True)


@pytest.mark.parametrize(
    ("message", "phase"),
    [
        ('Operation cannot be fulfilled on resourcequotas "gke-resource-quotas"', Phase.WAITING),
        ('Post "https://10.0.0.1/api/v1/namespaces/ml/pods": connection refused', Phase.WAITING),
        ("etcdserver: leader changed", Phase.WAITING),
        ('pods "a" is forbidden: no PriorityClass with name high was found', Phase.ENDED),
        ('Pod "a" is invalid: spec.containers[0].resources.requests', Phase.ENDED),
        ('admission webhook "policy.example.org" denied the request: no', Phase.ENDED),
    ],
)
def test_a_pod_that_was_not_made_ends_its_experiment_only_if_it_was_refused(message, phase):
    event = {"reason": "FailedCreate", "message": f"Error creating: {message}"}
    job = {"metadata": {"namespace": "ml"}}
    assert observe(Sight(index=0, job=job, pod=None, warnings=[{}, event])).phase == phase


@pytest.mark.parametrize(
    ("lack", "is_crowded_out"),
    [
        ("Insufficient nvidia.com/gpu", True),
        ("node(s) didn't match pod anti-affinity rules", True),
        ("node(s) were unschedulable", False),
    ],
)
def test_a_full_machine_is_told_from_one_that_is_barred(lack, is_crowded_out):
    message = f"0/1 nodes are available: 1 {lack}."
    waiting = pod({}, {"type": "PodScheduled", "status": "False", "message": message})
    del waiting["spec"]["nodeName"]
    assert seen(waiting).is_crowded_out == is_crowded_out


def test_an_index_that_failed_while_no_server_watched_does_not_wait_for_a_pod():
    job = {"metadata": {}, "status": {"failedIndexes": "0,2-4"}}
    phases = [observe(Sight(index=index, job=job, pod=None)).phase for index in (1, 3)]
    assert phases == [Phase.WAITING, Phase.ENDED]
