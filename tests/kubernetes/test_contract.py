import os

import pytest

from gridrun.backends.base import BackendContext, Phase
from gridrun.backends.kubernetes.pods import render_job
from gridrun.backends.kubernetes.settings import read_settings
from gridrun.client.kubeconfig import read_context
from gridrun.spec.home import Home
from gridrun.spec.names import new_id
from tests.backends.contract import Contract, release, wait_for
from tests.support.agent_image import PYTHON_IMAGE, agent_image
from tests.support.grid import eventually
from tests.support.kube import HOST, Namespace, require_testbed
from tests.support.services import free_port
from tests.support.work import new_work


class TestKubernetes(Contract):
    @pytest.fixture
    def place(self):
        require_testbed()
        with Namespace() as place:
            yield place
            place.wait_until_empty()

    @pytest.fixture
    def kind_and_context(self, place, tmp_path):
        context = BackendContext(
            home=Home(tmp_path),
            on_change=lambda: None,
            variables={},
            mark=new_id(),
            secret=read_context(None, None, os.environ).kubeconfig,
            settings={
                "namespace": place.namespace,
                "agent_image": agent_image(),
                "images": {"default": PYTHON_IMAGE},
            },
        )
        return "kubernetes", context

    @pytest.fixture
    def nobody(self):
        return f"http://{HOST}:{free_port()}"

    def test_another_installations_work_is_neither_seen_nor_touched(self, open_backend, nobody):
        ours, work = open_backend(), new_work(nobody)
        ours.launch(work)
        wait_for(ours, work, Phase.RUNNING)
        theirs, its_work = open_backend(mark=new_id()), new_work(nobody)
        assert theirs.observe() == {}
        theirs.kill(work.placement)
        theirs.release(work.placement)
        theirs.launch(its_work)
        wait_for(theirs, its_work, Phase.RUNNING)
        release(theirs, its_work)
        wait_for(ours, work, Phase.RUNNING)
        release(ours, work)

    def test_a_job_whose_server_died_before_it_made_the_secret_ends(
        self, open_backend, kind_and_context, place, nobody
    ):
        work, context = new_work(nobody), kind_and_context[1]
        job = render_job(work, read_settings(context.settings), context.mark)
        place.kubectl("create", "-f-", send=job)
        backend = open_backend()
        wait_for(backend, work, Phase.ENDED)
        assert backend.observe()[work.placement][0].cause == "lost"
        release(backend, work)

    def test_work_that_is_released_as_it_is_launched_leaves_nothing(
        self, open_backend, place, nobody
    ):
        backend, works = open_backend(), [new_work(nobody) for _ in range(6)]
        for work in works:
            backend.launch(work)
            backend.release(work.placement)

        def is_clear():
            for placement in backend.observe():
                backend.release(placement)
            return backend.is_empty() and not place.get("jobs,pods,secrets")

        eventually(is_clear)
