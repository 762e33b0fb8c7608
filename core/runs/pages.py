"""A run's plan, its change so far and its cost, as Markdown pages for people."""

from prefect_gitea.llm.budget import clip_bytes
from prefect_gitea.markdown import LISTED, code, fenced, inert, line
from prefect_gitea.result import Result
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.plan.graph import Node, PatchNode, Plan
from prefect_gitea.workspace.patch import combined

DIFF_BYTES = 300_000


def plan_page(plan: Plan | None) -> str:
    """Render all that the plan does, since people approve what they read here."""
    if not plan:
        return "No plan was made."
    parts = [
        f"## {inert(line(plan.title or 'Plan', 200))}",
        inert(plan.summary or "", page=True),
        *map(_node, plan.nodes),
        plan.verify and f"### The plan's check\n\n{fenced(plan.verify, 'sh')}",
        plan.answer and f"### Answer\n\n{inert(plan.answer, page=True)}",
    ]
    return "\n\n".join(filter(None, parts))


def diff_page(run: Run) -> str:
    """Render what the finished nodes have changed."""
    if not (change := combined(run.journal.patches())):
        return "No finished node has changed a file."
    paths = [f"- {code(each.path)}" for each in change[:LISTED]]
    paths += [f"- and {len(change) - LISTED} more"] * (len(change) > LISTED)
    diff = run.workspace.snapshot.diff(change, "--patch")
    return "\n".join([*paths, "", fenced(clip_bytes(diff, DIFF_BYTES), "diff")])


def cost_page(result: Result) -> str:
    rows = {
        "Cost": "not known" if result.cost is None else f"${result.cost:.4f}",
        "Model": result.model and code(result.model).replace("|", r"\|"),
        "Model calls": f"{result.model_calls:,}",
        "Input tokens": f"{result.input_tokens:,}",
        "… from the prompt cache": result.cache_read_tokens and f"{result.cache_read_tokens:,}",
        "Output tokens": f"{result.output_tokens:,}",
        "… for thinking": result.reasoning_tokens and f"{result.reasoning_tokens:,}",
        "Tokens that the reply cache saved": result.cached_tokens and f"{result.cached_tokens:,}",
    }
    for each in result.models if len(result.models) > 1 else ():
        price = "" if each.cost is None else f", ${each.cost:.4f}"
        spent = f"{each.input_tokens + each.output_tokens:,} tokens{price}"
        rows[code(each.model).replace("|", r"\|")] = spent
    table = (f"| {name} | {value} |" for name, value in rows.items() if value)
    return "\n".join(["| The whole run | So far |", "|---|---|", *table])


def _node(node: Node) -> str:
    rest = node.model_dump(mode="json", exclude={"id", "kind", "diff"}, exclude_defaults=True)
    fields = "\n".join(f"{name}: {value}" for name, value in rest.items())
    parts = [
        f"### {code(node.id)} ({node.kind})",
        fields and fenced(fields, "text"),
        fenced(node.diff, "diff") if isinstance(node, PatchNode) else "",
    ]
    return "\n\n".join(filter(None, parts))
