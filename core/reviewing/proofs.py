"""Running a finding's proof on the change, and on the commit that the change starts from."""

from dataclasses import dataclass
from typing import Literal

from prefect_gitea.reviewing.findings import Finding
from prefect_gitea.reviewing.trees import Trees
from prefect_gitea.sandbox.shell import CANNOT_START, TIMED_OUT, Outcome

MOST_PROOFS = 12
LONGEST_PROOF = 3500
"""A longer one is not run, because its comment could not show all of it."""
NOT_FOUND = 127


@dataclass(frozen=True)
class Judged:
    finding: Finding
    verdict: Literal["reproduced", "unconfirmed", "refuted"] = "unconfirmed"
    note: str = ""
    """The output that reproduced it, or why its proof shows nothing."""


def judge(trees: Trees, finding: Finding) -> Judged:
    assert finding.proof
    if len(finding.proof) > LONGEST_PROOF:
        return Judged(finding, note="its proof is too long to be run")
    head = trees.run(finding.proof, trees.pull.head)
    if head.ok and trees.is_stale(trees.pull.head):
        return Judged(finding, note="its proof passes, but the change could not be fully installed")
    if head.ok:
        return Judged(finding, "refuted")
    if not _ran_to_its_end(head):
        return Judged(finding, note="its proof could not start, or did not end in time")
    if not trees.run(finding.proof, trees.pull.merge_base).ok:
        return Judged(finding, note="its proof does not pass without this change either")
    return Judged(finding, "reproduced", f"{head.output.rstrip()}\n[exit status {head.exit_code}]")


def is_mended(trees: Trees, finding: Finding) -> bool:
    """Whether the proof that reproduced an earlier finding now passes."""
    assert finding.proof
    head = trees.pull.head
    return not trees.is_stale(head) and trees.run(finding.proof, head).ok


def _ran_to_its_end(outcome: Outcome) -> bool:
    no_sandbox = outcome.output.startswith("bwrap: ")
    return not (no_sandbox or outcome.exit_code in (TIMED_OUT, CANNOT_START, NOT_FOUND))
