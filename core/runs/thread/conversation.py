"""Replying to a person's sentence: with an intent, or in words where nothing can be changed.

An intent is posted with the model's answer, as a marker. The receiver takes that for the exact
command, so there is one way to stop, to review and to merge, and a crash loses none of them.
"""

from typing import get_args

from prefect_gitea.agent.services import Services
from prefect_gitea.gitea.commands import Intent, intent_marker
from prefect_gitea.gitea.issues import comment_once
from prefect_gitea.gitea.posts import Post
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.llm.budget import clip_tokens, prompt_budget
from prefect_gitea.llm.json_reply import json_object
from prefect_gitea.llm.messages import Message, Request
from prefect_gitea.llm.prompts import render
from prefect_gitea.markdown import inert
from prefect_gitea.result import Result
from prefect_gitea.runs.planning.reply import KEYS
from prefect_gitea.runs.thread.posts import post, shortened, whole
from prefect_gitea.safety.policy import Tier

CLOSED = "This is closed, so I change nothing here. Reopen it and ask again, or open a new issue."
FORK = "I cannot change this pull request, because its branch is in a fork, where I cannot push."
STANDARD_ANSWERS: dict[Intent | None, str] = {
    "stop": "I stop here.",
    "review": "I will review it.",
    "merge_base": "I will merge the base branch in.",
}


def offered_intents(thread: Thread) -> tuple[Intent, ...]:
    if not (thread.issue.is_pull and thread.issue.is_open):
        return ("stop",)
    return ("stop", "review") if thread.branches.is_from_fork else get_args(Intent)


def read_intent(reply: str) -> tuple[str, str] | None:
    """Return the intent that a reply names, and its answer."""
    data = json_object(reply, *KEYS) or {}
    if not data.get("intent"):
        return None
    return str(data["intent"]).strip().lower(), str(data.get("answer") or "")


def post_reply(
    services: Services, thread: Thread, answer: str, request: str, intent: Intent | None
) -> None:
    """Post the model's answer to the request with this key, once, and its intent with it."""
    name = intent_marker(intent, request) if intent else f"reply:{request}"
    post_note(services, thread, inert(answer, page=True) or STANDARD_ANSWERS[intent], name)


def post_note(services: Services, thread: Thread, text: str, name: str) -> None:
    if services.policy.permission("issue_create_comment", Tier.MODERATE) != "no":
        comment_once(thread.repo, thread.number, text, name)


def only_words_possible(thread: Thread, request: str | None) -> Post | None:
    """Return the request's comment, if it was written on a closed thread or on a fork's."""
    if not _obstacle(thread) or not (said := thread.find(request)) or said not in thread.comments:
        return None
    return None if thread.withdrawal(said.id, handed_over=False) else said


def reply_in_words(services: Services, thread: Thread, said: Post) -> Result:
    """Answer with one model call and no checkout, so that nothing of a fork runs."""
    services.repo = thread.issue.repo_name
    model, obstacle, intents = services.model(), _obstacle(thread), offered_intents(thread)
    prompt = render(
        "runs/thread/conversation",
        bot=thread.bot,
        thread=clip_tokens(shortened(whole(thread)), prompt_budget(model) // 2),
        said=clip_tokens(post(thread, said), prompt_budget(model) // 4),
        obstacle=obstacle,
        intents=intents,
    )
    services.screen.check(prompt, "the thread")
    reply = model.complete(Request((Message(role="user", content=prompt),)))
    data = json_object(reply.text, *KEYS) or {}
    intent = next((each for each in intents if each == data.get("intent")), None)
    is_usable = data.get("answer") and (intent or not data.get("intent"))
    answer = str(data["answer"]) if is_usable else STANDARD_ANSWERS.get(intent, obstacle)
    post_reply(services, thread, answer, said.key, intent)
    services.draft.outcome = "answered"
    return services.conclude(answer)


def _obstacle(thread: Thread) -> str:
    if not thread.issue.is_open:
        return CLOSED
    return FORK if thread.issue.is_pull and thread.branches.is_from_fork else ""
