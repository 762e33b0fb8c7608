"""What a thread asks of the bot, with no receiver and no Prefect."""

from datetime import UTC, datetime
from uuid import uuid4

from prefect_gitea.gitea.status import Status, StatusComment
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.settings import Settings
from prefect_gitea.triggers.rules import pending

LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)


def asked(repo, number=1, since=LONG_AGO, **options):
    return list(pending(Thread(repo, number, "bot", Settings(**options)), since))


def answer(repo, work, ended=True):
    StatusComment(work.key, uuid4()).show(repo, 1, Status("Done", ended=ended), None)
