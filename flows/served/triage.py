"""From a new issue to one comment, or none."""

from prefect_gitea.digest import digest
from prefect_gitea.flows.served.form import TriageOptions, Word
from prefect_gitea.gitea.issues import open_thread
from prefect_gitea.result import Result
from prefect_gitea.runs.entries import RunFinished, RunOpened
from prefect_gitea.runs.job import Job
from prefect_gitea.tasks.journal import name_flow_run, own_journal
from prefect_gitea.tasks.served import open_served
from prefect_gitea.tasks.states import agent_flow
from prefect_gitea.tasks.steps import Steps
from prefect_gitea.triage.workflow import TERMS, triage_issue


@agent_flow("triage")
def triage(
    repo: Word,
    issue: int,
    options: TriageOptions | None = None,
    credentials: Word = "default",
    llm: Word = "default",
) -> Result:
    """Say whether an issue's fault reproduces, where it lies, and what it duplicates or lacks.

    Args:
        repo: A Gitea repository, as OWNER/NAME.
        issue: The issue's number.
        options: How the run behaves.
        credentials: The name of a Gitea credentials block.
        llm: The name of an LLM block.
    """
    with open_served(repo, None, options, credentials, llm, TERMS) as served:  # No status comment.
        services = served.services
        thread = open_thread(services.gitea, served.name, issue, services.settings)
        identity = digest("triage", services.gitea.url, thread.issue.id)
        with own_journal(services, identity) as journal:
            opened = RunOpened(goal="Triage", title="triage", repo=served.name, issue=issue)
            name_flow_run(services, Job(), opened)
            services.meter.spend(journal.usage())
            if not journal.last(RunOpened):
                journal.append(opened)
            steps = Steps(services)
            services.draft.text = steps.run("triage", triage_issue, services, journal, thread)
            journal.append(RunFinished(result=services.result()))
            return services.conclude()
