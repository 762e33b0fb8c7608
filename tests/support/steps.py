"""A whole job with no Prefect: each step is a plain call, and nodes run one after another."""

from contextlib import suppress
from dataclasses import fields

from prefect_gitea.errors import AgentError
from prefect_gitea.result import RunError
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.node_run import run_nodes
from prefect_gitea.runs.workflow import work
from tests.support.context import opened


class InlineSteps:
    """Implements `workflow.Steps` and `node_run.Executor`. `names` lists what was done."""

    def __init__(self):
        self.names, self.pages = [], []

    def run(self, name, function, *args, **kwargs):
        self.names.append(name)
        return function(*args, **kwargs)

    def run_nodes(self, run):
        return run_nodes(run, self)

    def await_approval(self, run):
        self.names.append("await approval")

    def await_answer(self, run, question, posted):
        self.names.append("await answer")

    def publish(self, page):
        self.pages.append(page)

    def submit(self, node, on_end):
        self.names.append(node.node.id)
        while True:
            with suppress(AgentError):  # The node keeps its failure.
                node.attempt()
            if not node.may_retry:
                return on_end()

    def wait(self, node):
        pass

    def crash(self, node):
        return AgentError(f"{node.node.id} ended with no result.")


def solved(job, stored=None, frontend=None, steps=None, **flags):
    """The result of a job, whether it failed or not. Give the same `stored` list to resume."""
    try:
        with opened(job, stored, frontend, **flags) as run:
            return work(steps or InlineSteps(), run)
    except RunError as error:
        return error.result


def run(goal="Fix it", **given):
    """`solved`, with the job's fields and the flags side by side, as `runs.run` takes them."""
    job = {field.name: given.pop(field.name) for field in fields(Job) if field.name in given}
    return solved(Job(goal, **job), **given)
