"""A person on a pull request's page. Gitea's forms do things that its API cannot."""

import re
from datetime import UTC, datetime, timedelta

import httpx

from tests.support.forge import eventually


class Browser:
    def __init__(self, server, user, repo, number=1):
        self._client = httpx.Client(base_url=server.url, follow_redirects=True)
        self._client.post("/user/login", data={"user_name": user, "password": server.password})
        self._repo, self._number = repo, number

    def close(self):
        self._client.close()

    def post(self, page, **form):
        form["_csrf"] = self._client.cookies["_csrf"]
        self._client.post(f"/{self._repo}/{page}", data=form).raise_for_status()

    def draft(self, path, line, text, **form):
        """Add a comment to the pending review. A negative line is one of the old file."""
        side = "proposed" if line > 0 else "previous"
        form |= {"origin": "diff", "side": side, "path": path, "line": abs(line), "content": text}
        self.post(f"pulls/{self._number}/files/reviews/comments", **form)

    def reply(self, review, path, line, text):
        self.draft(path, line, text, reply=review, single_review="true")

    def submit(self, verdict, text=""):
        """Submit the pending review, as `comment`, `reject` or `approve`."""
        files = f"pulls/{self._number}/files"
        page = self._client.get(f"/{self._repo}/{files}").text
        head = re.search(r'name="commit_id" value="(\w+)"', page)[1]
        self.post(f"{files}/reviews/submit", type=verdict, content=text, commit_id=head)

    def edit(self, comment, text):
        self.post(f"comments/{comment}", content=text, content_version=0)

    def resolve(self, comment):
        self.post(
            "issues/resolve_conversation", origin="diff", action="Resolve", comment_id=comment
        )


def next_second():
    """Wait until Gitea, which counts whole seconds, dates what follows later. Returns that time."""
    later = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=1)
    eventually(lambda: datetime.now(UTC) > later)
    return later
