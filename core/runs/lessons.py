"""Proposing a maintainer's rules for the future, each as one line and a commit of its own.

The model that does the work only says that a rule was stated. A call of its own words the rule,
and is shown nothing that a stranger wrote.
"""

import re
from collections.abc import Iterator, Sequence

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from prefect_gitea.agent.entries import ModelReplied
from prefect_gitea.digest import digest
from prefect_gitea.errors import DeniedError, EditError
from prefect_gitea.gitea.posts import LineComment, Post
from prefect_gitea.gitea.thread import Thread
from prefect_gitea.llm.budget import clip_tokens, conventions_budget, prompt_budget
from prefect_gitea.llm.json_reply import json_object
from prefect_gitea.llm.messages import Message, Request
from prefect_gitea.llm.prompts import render
from prefect_gitea.markdown import line
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import RuleProposed
from prefect_gitea.runs.plan.graph import PatchNode, Plan
from prefect_gitea.runs.planning.reply import KEYS, Answer
from prefect_gitea.runs.replies import answered, say_in_thread
from prefect_gitea.runs.thread.posts import post, related
from prefect_gitea.safety.hidden import visible
from prefect_gitea.workspace.codemap.conventions import (
    RULE_FILES,
    FolderConventions,
    holds_rules,
    rules_above,
)
from prefect_gitea.workspace.patch import Change, version_of
from prefect_gitea.workspace.paths import writable
from prefect_gitea.workspace.snapshot import as_diff
from prefect_gitea.workspace.text import read_text, write_text

TRIES = 2
MOST_RULES = 10
LONGEST_RULE = 400
_QUOTED = re.compile(r"^[ \t]*>.*", re.MULTILINE)
_BULLET = re.compile(r"\s*(?:[-*+]|\d+[.)]) +")


class Lesson(BaseModel):
    model_config = ConfigDict(frozen=True)

    rule: str = Field(max_length=LONGEST_RULE)
    """Empty to remove the line that it `replaces`."""
    file: str | None = None
    replaces: str | None = None
    after: str | None = None


class _Lessons(BaseModel):
    rules: list[Lesson] = Field(max_length=MOST_RULES)


def with_lessons(run: Run, plan: Plan) -> Plan:
    """Return the plan with a node at its end for each rule that the files still lack."""
    if not _was_stated(run):
        return plan
    done = {node.id for node in run.journal.finished_nodes()}
    earlier = {each.id for each in run.journal.all(RuleProposed)} - done
    nodes = [node for node in plan.nodes if node.id not in earlier]
    paths = [path for node in nodes if node.id not in done for path in node.files or ()]
    if not any(map(holds_rules, paths)):  # Else the model has written them down itself.
        nodes += _propose(run, paths)
    return plan.model_copy(update={"nodes": tuple(nodes)})


def answer_with_lessons(run: Run, answer: Answer) -> Plan | Answer:
    """Return a plan in place of an answer, if there are rules to deliver with it."""
    plan = Plan(nodes=(), answer=answer.text or None, replies=answer.replies or None)
    if not (plan := with_lessons(run, plan)).nodes:
        return answer
    opened = run.opened
    if run.job.pull_request or opened.commit != opened.base_commit:
        return plan
    # A rule in a comment on an issue does not resolve that.
    new = {
        "title": "Record rules for later changes",
        "remaining": (opened.title,) * bool(run.job.goal),
    }
    return plan.model_copy(update=new)


def amended(text: str, lesson: Lesson) -> str:
    """Put a rule into the text of a rules file, unless it is there already."""
    rows, rule = text.rstrip("\n").split("\n") if text.strip() else [], _bare(lesson.rule)
    if rule and rule.lower() in (_bare(row).lower() for row in rows):
        return text
    if (start := _find(rows, lesson.replaces)) is not None:
        bullet = _BULLET.match(rows[start])
        end = _end_of_item(rows, start)
        rows[start:end] = [f"{bullet[0] if bullet else ''}{rule}"] if rule else []
    elif not rule:
        return text
    elif (start := _find(rows, lesson.after)) is not None and (item := _BULLET.match(rows[start])):
        rows.insert(_end_of_item(rows, start), f"{item[0]}{rule}")
    else:
        in_list = not rows or _BULLET.match(rows[-1]) or rows[-1].startswith(" ")
        rows += [f"- {rule}"] if in_list else ["", f"- {rule}"]
    return "\n".join([*rows, ""])


def _bare(row: str) -> str:
    """The words of a line, without its bullet."""
    bullet = _BULLET.match(row)
    return line(row[bullet.end() if bullet else 0 :], len(row) + 1)


def _find(rows: list[str], wanted: str | None) -> int | None:
    first = _bare((wanted or "").strip().partition("\n")[0])
    return next((n for n, row in enumerate(rows) if first and _bare(row) == first), None)


def _end_of_item(rows: list[str], start: int) -> int:
    """Skip the indented lines on which an item of a list goes on."""
    end = start + 1
    while end < len(rows) and re.match(r" +\S", rows[end]) and not _BULLET.match(rows[end]):
        end += 1
    return end


def _was_stated(run: Run) -> bool:
    if not (run.opened.issue or run.job.pull_request):
        return False
    replies = (r.reply for r in run.journal.all(ModelReplied) if r.label.startswith("plan/"))
    return any((json_object(reply.text, *KEYS) or {}).get("lessons") for reply in replies)


def _propose(run: Run, paths: Sequence[str]) -> list[PatchNode]:
    thread = run.listener.thread()
    said = [(each, p) for each in (*related(thread), thread) for p in _trusted_posts(each)]
    if all(each.author == thread.bot for _, each in said):
        return []
    commented = (each.path for _, each in said if isinstance(each, LineComment))
    files = rules_above(run.workspace.root, ["", *paths, *commented])
    if not files or files[0].folder:
        files.insert(0, FolderConventions(RULE_FILES[0], ""))
    try:
        lessons = _ask(run, "\n".join(post(*each) for each in said), files)
        return _as_nodes(run, lessons, [each.path for each in files], thread.number)
    except (DeniedError, EditError) as error:
        run.services.say(text := f"I could not record the rule. {error}")
        say_in_thread(run, text, "no-rule")
        return []


def _trusted_posts(thread: Thread) -> Iterator[Post]:
    """Yield what maintainers wrote, without what they quote, and the findings of our reviews."""
    posts: list[Post] = [thread.issue, *thread.events("comment")]
    for review in thread.reviews:
        posts += [] if review.withdrawn else [review, *review.comments]
    for each in sorted(posts, key=lambda each: each.created_at):
        if each.author == thread.bot:
            if isinstance(each, LineComment) and each.is_from_agent and not answered(each.body):
                yield each
        elif thread.may_ask(each.author) and not each.is_from_agent:
            words = _QUOTED.sub("", visible(each.body))
            if words.strip() or each is thread.issue:
                yield each.model_copy(update={"body": words})


def _ask(run: Run, said: str, files: Sequence[FolderConventions]) -> list[Lesson]:
    services = run.services
    model = services.model(services.settings.planner)
    shown = [each.within(conventions_budget(model) // len(files), services.say) for each in files]
    prompt = render("runs/lessons", files=shown, said=clip_tokens(said, prompt_budget(model) // 2))
    messages = [Message(role="user", content=prompt)]
    for attempt in range(TRIES):
        label = f"lessons/{digest(said)}/{attempt}"
        reply = run.journal.complete(model, Request(tuple(messages)), label)
        try:
            return _Lessons.model_validate(json_object(reply.text, "rules")).rules
        except ValidationError:
            again = f"Give the JSON alone, with up to {MOST_RULES} short rules."
            messages += [reply.message, Message(role="user", content=again)]
    raise EditError("The model gave no valid wording for it.")


def _as_nodes(
    run: Run, lessons: Sequence[Lesson], files: Sequence[str], number: int
) -> list[PatchNode]:
    """Write each rule in turn, keep its diff, and put the files back."""
    workspace, nodes = run.workspace, list[PatchNode]()
    root = workspace.root.resolve()
    with workspace.attempts.open(None):
        for lesson in lessons:
            named = next((each for each in files if each == lesson.file), files[0])
            file = writable(root, named, workspace.config.protected)
            path, before = file.relative_to(root).as_posix(), version_of(file)
            old = read_text(file) if before else ""
            if (new := amended(old, lesson)) == old:
                continue
            write_text(file, new)
            workspace.snapshot.hold([change := Change.capture(root, path, before)])
            diff, rule = as_diff((change,), workspace.snapshot), _bare(lesson.rule)
            title = f"Record a rule: {rule}" if rule else f"Drop a rule: {lesson.replaces}"
            body = f"A maintainer said so on #{number}. Once merged, it holds for later changes."
            node = PatchNode(
                id=f"rule-{digest(diff)[:8]}",
                diff=diff,
                files=(path,),
                depends_on=tuple(each.id for each in nodes[-1:]),
                commit=f"{line(title)}\n\n{body}",
            )
            run.journal.append(RuleProposed(id=node.id, diff=diff))
            nodes.append(node)
    return nodes
