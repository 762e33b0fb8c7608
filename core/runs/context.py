"""The context of one run."""

from dataclasses import dataclass, field

from prefect_gitea.agent.entries import UserMessage
from prefect_gitea.agent.services import Services
from prefect_gitea.errors import ArgumentError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.result import CallResult, NodeResult
from prefect_gitea.runs.entries import PlanMade, RunOpened
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.journal import Journal
from prefect_gitea.runs.nodes.context import Repeats
from prefect_gitea.runs.plan.brief import Brief
from prefect_gitea.runs.targets import Target
from prefect_gitea.runs.thread.listener import Listener
from prefect_gitea.verify.failure import Failure
from prefect_gitea.workspace.codemap.code_map import CodeMap
from prefect_gitea.workspace.workspace import Workspace


@dataclass(eq=False)
class Run:
    """Everything that a step of a run works with. `opening.open_run` builds it, whole."""

    services: Services
    job: Job
    journal: Journal
    opened: RunOpened
    target: Target
    workspace: Workspace
    code_map: CodeMap
    altered: set[str]
    """Files that someone changed after a node had finished with them."""
    failure: Failure | None = None
    """What the current plan is meant to mend."""
    repeats: Repeats = field(default_factory=Repeats)
    node_results: dict[str, NodeResult] = field(default_factory=dict)
    """How nodes ended in this process, by their keys."""
    answers: dict[str, bool] = field(default_factory=dict)
    listener: Listener = field(init=False)

    def __post_init__(self) -> None:
        self.listener = Listener(self.services, self.job, self.journal, self.opened)

    @property
    def may_act_unplanned(self) -> bool:
        """Whether the investigation may have effects outside the workspace."""
        return not (self.job.plan_only or self.job.dry_run or self.job.approval)

    @property
    def follows_users_plan(self) -> bool:
        return self.journal.planned.by_user

    @property
    def may_replan(self) -> bool:
        return self.journal.replans() < self.services.settings.replans

    def gitea(self) -> Gitea:
        """The client, confined to the run's repository."""
        if not (repo := self.opened.repo or self.target.repo()):
            raise ArgumentError("This needs a Gitea repository: use --repo, or a checkout of one.")
        return self.services.gitea.confined_to(repo)

    def consent(self, question: str) -> bool:
        """The user's answer to a question, which is put to them once in a run."""
        if question not in self.answers:
            self.answers[question] = self.services.frontend.confirm(question)
        return self.answers[question]

    def brief(self) -> Brief:
        """What the planner and every node are told."""
        said = (heard.text for heard in self.journal.all(UserMessage) if heard.steers)
        goal = "\n".join([self.opened.goal, *said])
        if conflicts := ", ".join(self.opened.conflicts):
            goal += f"\nResolve the merge conflicts in {conflicts}, keeping both sides' work."
        if (
            self.job.repo
            and not self.job.pull_request
            and self.opened.commit != self.opened.base_commit
        ):
            goal += (
                f"\nThe branch already has commits beyond origin/{self.opened.base}. "
                "Your title and summary are the pull request's, so they describe those too."
            )
        if self.job.hint:
            goal += f"\n\n{self.job.hint}"
        planned = self.journal.last(PlanMade)
        return Brief(goal, self.failure, summary=(planned and planned.plan.summary) or "")

    def list_nodes(self) -> None:
        """Put how each node ended into the result, in the plan's order."""
        planned, draft = self.journal.planned, self.services.draft
        draft.nodes, draft.tool_calls = [], []
        for node in planned.plan.nodes:
            unstarted = NodeResult(id=node.id, status="skipped", text="It did not run.")
            draft.nodes.append(result := self.node_results.get(planned.key(node), unstarted))
            failed = result.status != "completed"
            draft.tool_calls.append(
                CallResult(id=node.id, tool_name=node.kind, content=result.text, is_error=failed)
            )
