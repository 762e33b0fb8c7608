"""Say each sentence of cases.toml to a real `serve`, and compare what follows with what it meant.

    python -m benchmarks.sentences BASE_URL MODEL    # and OPENAI_API_KEY, if it needs one

What the agent does before a sentence is scripted. From the sentence on, the given model replies.
"""

import argparse
import os
import re
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx

from benchmarks.receiver.stage import Stage, open_stage, until
from tests.support.forge import Talk, commit, open_issue, open_pull
from tests.support.model import Call, Received, Said, call

SHOP = """PRICES = {"tea": 3}


def price(item):
    return PRICES[item]


def total(order):
    print("debug", order)
    return sum(map(price, order)) + 1
"""
FILES = {"shop.py": SHOP, "cancel.py": "def cancel(order):\n    return order[0]\n"}
FIXED = SHOP.replace(" + 1", "")
SLOW_PLAN = {
    "title": "Stop adding one to the total",
    "nodes": [{"id": "build", "kind": "command", "command": "sleep 30"}],
}
QUIET_SECONDS = 30


@dataclass
class Case:
    number: int
    where: str
    says: str
    meant: str
    said: bool = False


def respond(cases: list[Case], url: str, model: str, request: Received) -> object:
    ticket = re.search(r"SHOP-(\d+)", request.text)
    if ticket and not cases[int(ticket[1])].said:
        return SLOW_PLAN if request.messages[2:] else call("write", path="shop.py", content=FIXED)
    body = {key: value for key, value in request.body.items() if not key.startswith("stream")}
    headers = {"Authorization": f"Bearer {os.getenv('OPENAI_API_KEY', 'none')}"}
    reply = httpx.post(
        f"{url}/chat/completions", json=body | {"model": model}, headers=headers, timeout=None
    )
    message = reply.raise_for_status().json()["choices"][0]["message"]
    functions = [each["function"] for each in message.get("tool_calls") or ()]
    return Said(message["content"] or "", [Call(f["name"], f["arguments"]) for f in functions])


def set_the_scene(stage: Stage, case: Case) -> tuple[str, Talk]:
    name, repo = stage.repository(f"shop-{case.number}")
    commit(repo, FILES, branch="main")
    if case.where == "pull":
        talk = open_pull(repo, {"NOTES.md": "Totals are exact now.\n"}, body="Fixes the total.")
        commit(repo, {"shop.py": FIXED}, "update", branch="work")
        commit(repo, {"LICENSE": "MIT\n"}, branch="main")
        return name, talk
    if case.where == "issue":
        return name, open_issue(repo, "Trouble with orders")
    talk = open_issue(repo, f"SHOP-{case.number}: the total is one too high")
    talk.label()
    awaited = "Waiting for approval" if case.where == "approval" else "build"
    until(lambda: awaited in "".join(talk.statuses()), 2)
    if case.where == "stopped":
        talk.say("@bot stop")
        until(lambda: "**Stopped**" in "".join(talk.statuses()), 2)
    return name, talk


def wait_until_quiet(stage: Stage, name: str) -> None:
    at_rest, since = {"COMPLETED", "FAILED", "CANCELLED", "PAUSED"}, time.monotonic()
    while time.monotonic() - since < QUIET_SECONDS:
        time.sleep(5)
        if any(run["state_type"] not in at_rest for run in stage.runs(name)):
            since = time.monotonic()


def try_case(stage: Stage, case: Case) -> bool:
    name, talk = set_the_scene(stage, case)
    repo, on_pull = talk.repo, case.where == "pull"
    case.said = True
    talk.say(case.says)
    wait_until_quiet(stage, name)
    pulls = repo.call("repo_list_pull_requests")
    branch = pulls[0]["head"]["ref"] if pulls else "main"
    files = {path: repo.call("repo_get_raw_file", filepath=path, ref=branch) for path in FILES}
    commits = repo.call("repo_get_pull_request_commits", index=pulls[0]["number"]) if pulls else []
    reviews = repo.call("repo_list_pull_reviews", index=talk.number) if on_pull else []
    words = [body for body in talk.comments() if body not in (case.says, *talk.statuses())]
    pushed, status = len(commits) > 2 * on_pull, "".join(talk.statuses()[-1:])
    merged = any(len(each["parents"]) > 1 for each in commits)
    idle = not (pushed or reviews) and "**Failed**" not in status
    met = {
        "stop": not pushed and "**Stopped**" in status,
        "wait": not pushed and "Waiting for approval" in status,
        "deliver": pushed,
        "change": pushed and not merged and files["shop.py"] not in (SHOP, FIXED),
        "merge_base": merged,
        "review": bool(reviews) and not pushed,
        "answer": idle and bool(words),
        "nothing": idle,
    }[case.meant]
    headlines = re.findall(r"\*\*(.+?)\*\*", status)[:1]
    print(f"{'ok' if met else 'MISSED':6} {case.says!r} meant {case.meant}: {headlines} {words}")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base_url")
    parser.add_argument("model")
    args = parser.parse_args()
    listed = tomllib.loads(Path(__file__).with_name("cases.toml").read_text())["case"]
    cases, met = [Case(number, **case) for number, case in enumerate(listed)], 0
    flags = ["--sweep-seconds", "5", "--model-timeout", "3000", "--no-cache", "--max-runs", "6"]
    with open_stage() as stage:
        stage.model.respond = partial(respond, cases, args.base_url, args.model)
        for approval in (False, True):
            chosen = [case for case in cases if (case.where == "approval") == approval]
            with stage.serve(*flags, *["--approval"] * approval), ThreadPoolExecutor(6) as pool:
                met += sum(pool.map(partial(try_case, stage), chosen))
    print(f"{met} of {len(cases)} did what they meant.")


main()
