"""A server whose reconciler is stepped by hand, and whose agents a test plays."""

from gridrun.backends.base import Observation, Phase
from gridrun.backends.local.backend import LocalBackend
from gridrun.server import placements, runs, views
from gridrun.server.installation import Installation
from gridrun.server.reconciler import Reconciler
from gridrun.spec.environment import EnvironmentPlan
from gridrun.spec.home import Home
from gridrun.spec.names import new_id
from gridrun.spec.protocol import Claim, Outcome, Report
from gridrun.spec.run import Code, Needs, Recovery, RunSpec, Search, Submission
from gridrun.spec.states import State
from gridrun.spec.version import AGENT_PROTOCOL
from tests.support.storage import TeamDepot


class RecordingBackend(LocalBackend):
    def __init__(self):
        self.launches, self.observed = [], {}

    def launch(self, launch):
        self.launches.append(launch)
        self.observed[launch.placement] = Observation(Phase.RUNNING)

    def observe(self):
        return dict(self.observed)

    def release(self, placement):
        del self.observed[placement]


class Server:
    def __init__(self, folder):
        home = Home(folder)
        self.site = site = Installation(home)
        self.backend = RecordingBackend()
        vars(self.backend).update(vars(site.backends["local"]))
        site.backends["local"] = self.backend
        self.depot = TeamDepot(
            site.snapshots, site.store, site.db, site.owner.team, folder, site.owner.id
        )
        self.step = Reconciler(site).step

    def snapshot(self):
        with self.depot.writer() as writer:
            return writer.finish()

    def submission(self, size, name="sweep", **recovery):
        spec = RunSpec(
            script="train.py",
            args=[f"range({size})"],
            search=Search(strategy="grid_search"),
            needs=Needs(gpus=0),
            code=Code(snapshot=self.snapshot(), digest="", root="/project"),
            environment=EnvironmentPlan(),
            recovery=Recovery(**recovery),
        )
        return Submission(id=new_id(), name=name, name_stem="run", spec=spec, variables={"A": "b"})

    def submit(self, size, name="sweep", **recovery):
        runs.submit(self.site, self.site.owner, self.submission(size, name, **recovery))
        self.step()

    def claim(self, launch, agent="first"):
        return placements.claim(
            self.site, launch.token, Claim(protocol=AGENT_PROTOCOL, agent=agent)
        )

    def finish(self, launch, state=State.SUCCEEDED):
        placements.finish(self.site, launch.token, Report(outcome=Outcome(state=state)))
        self.step()

    def view(self, name="sweep"):
        return views.run_view(self.site, self.site.owner, name)

    def states(self):
        return [one["state"] for one in self.view()["experiments"]]
