"""Listening to a run's events."""

from prefect_gitea.events import Notice
from prefect_gitea.frontend import Frontend


def notices(hear):
    """A subscriber that passes the text of each notice to `hear`."""
    return lambda event: isinstance(event, Notice) and hear(event.text)


class Listening(Frontend):
    def __init__(self):
        super().__init__()
        self.said = []
        self.show = notices(self.said.append)
