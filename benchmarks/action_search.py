"""How often the right action is among the first five that the search finds.

python -m benchmarks.action_search [held_out|tuning]
"""

import json
import sys
from pathlib import Path

from prefect_gitea.agent.tools.gitea_actions import search, toolbox
from prefect_gitea.gitea.client import Gitea


def results(requests: str) -> list[tuple[str, int | None, list[str]]]:
    """For each request: its text, the rank of a right action, and the five names found."""
    tools = list(toolbox(Gitea("http://127.0.0.1", "")))
    rows = []
    for text, *right in json.loads(Path(__file__).with_suffix(".json").read_text())[requests]:
        found = [tool.name for tool in search(text, tools)]
        rank = next((rank for rank, name in enumerate(found, 1) if name in right), None)
        rows.append((text, rank, found))
    return rows


if __name__ == "__main__":
    rows = results(sys.argv[1] if sys.argv[1:] else "held_out")
    for text, rank, found in rows:
        if not rank:
            print(f"missed {text!r}: {', '.join(found)}")
    ranks = [rank for _, rank, _ in rows if rank]
    print(f"In the first five: {len(ranks)} of {len(rows)}. First: {ranks.count(1)}.")
