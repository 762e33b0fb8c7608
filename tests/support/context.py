"""A run with no Prefect: its journal is a list, and its nodes run one after another."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from prefect.context import SettingsContext, get_settings_context

from prefect_gitea import LLM, GiteaCredentials
from prefect_gitea.agent.services import USUAL, Services
from prefect_gitea.campaigns.coordinator import Coordinator
from prefect_gitea.campaigns.ledger import Ledger
from prefect_gitea.campaigns.scheduler import read_order
from prefect_gitea.campaigns.selection import select_repositories
from prefect_gitea.frontend import Frontend
from prefect_gitea.runs.identity import identify
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.journal import Journal
from prefect_gitea.runs.node_run import NodeRun, failure_of
from prefect_gitea.runs.opening import open_run
from prefect_gitea.runs.plan.schedule import Schedule
from prefect_gitea.settings import Settings
from prefect_gitea.verify.failure import AttemptError


def _loaded(load, *arguments):
    """Looking for a saved block starts no server."""
    current = get_settings_context()  # `temporary_settings` would read every setting again.
    server = current.settings.server
    off = server.ephemeral.model_copy(update={"enabled": False})
    server = server.model_copy(update={"ephemeral": off})
    settings = current.settings.model_copy(update={"server": server})
    with SettingsContext(profile=current.profile, settings=settings):
        return load(*arguments)


def services_for(frontend=None, terms=USUAL, **flags):
    """The blocks come from the flags and the environment."""
    settings = Settings.load(flags)
    return Services(
        settings,
        frontend or Frontend(),
        lambda: _loaded(GiteaCredentials.resolve, settings),
        lambda name: _loaded(LLM.named, settings, name),
        terms,
    )


@contextmanager
def opened(job, stored=None, frontend=None, **flags):
    """Give the same `stored` list again to resume."""
    services, stored = services_for(frontend, **flags), [] if stored is None else stored
    journal = Journal(list(stored), lambda _, entry: stored.append(entry), "run")
    job = job if isinstance(job, Job) else Job("Fix it", directory=job)
    with open_run(services, job, identify(services, job)[1], journal) as run:
        yield run


def begun(campaign, **flags):
    """A campaign's coordinator, ready for its first runs."""
    services, began = services_for(**flags), datetime.now(UTC) + timedelta(seconds=2)
    services.flow_run_id, services.served = "first", True
    order = read_order({}, select_repositories(services.gitea, campaign))
    ledger = Ledger([], lambda *_: None, str(uuid4()))
    (coordinator := Coordinator(services, campaign, order, ledger, began)).resume()
    return coordinator


def run_nodes(run):
    plan, done = run.journal.planned.plan, []
    schedule, nodes = Schedule(plan), {node.id: node for node in plan.nodes}
    while node := schedule.take():
        done.append(each := NodeRun(run, node, [nodes[p] for p in schedule.parents[node.id]]))
        while not attempted(each) and each.may_retry:
            pass
        schedule.finish(node.id)
    return failure_of(done)


def attempted(node):
    try:
        return node.attempt()
    except AttemptError:
        return None
