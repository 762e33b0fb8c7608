from prefect_gitea.agent.entries import UserMessage
from prefect_gitea.runs.entries import PlanMade
from prefect_gitea.runs.journal import Journal
from prefect_gitea.runs.plan.graph import Plan

FIRST = PlanMade(plan=Plan(nodes=()))
AGAIN = FIRST.model_copy(update={"revision": 1})


def test_a_resumed_run_knows_its_re_plans_and_counts_none_that_a_person_asked_for():
    stored = []
    journal = Journal([], lambda _, entry: stored.append(entry))
    entries = [
        (FIRST, 0),
        (AGAIN, 1),
        (AGAIN.model_copy(update={"by_user": True}), 1),
        (AGAIN.model_copy(update={"asked_for": True}), 1),
        (UserMessage(text="Also the docs"), 1),
        (AGAIN, 1),
        (UserMessage(text="+1", steers=False), 1),
        (AGAIN, 2),
    ]
    for entry, count in entries:
        journal.append(entry)
        assert Journal(stored, print).replans() == count
