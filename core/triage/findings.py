"""What the model reports of an issue, and the comment that is made of it."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from prefect_gitea.errors import RejectedError, explain
from prefect_gitea.llm.json_reply import json_object
from prefect_gitea.llm.messages import Reply
from prefect_gitea.markdown import fenced, inert, line, unmarked
from prefect_gitea.reviews.trees import ran_to_its_end
from prefect_gitea.workspace.sandbox.shell import Outcome

LONGEST_COMMAND = 1500
LONGEST_OUTPUT = 1000
LONGEST_SENTENCE = 600
MOST_LISTED = 3

_listed = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


def _number(value: Any) -> Any:
    return value.removeprefix("#") if isinstance(value, str) else value


class NoFindingsError(RejectedError):
    pass


class Findings(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)

    command: str = ""
    """It fails where the fault is."""
    cause: str = ""
    duplicates: Annotated[tuple[Annotated[int, BeforeValidator(_number)], ...], _listed] = ()
    missing: Annotated[tuple[str, ...], _listed] = ()
    answer: str = ""
    labels: Annotated[tuple[str, ...], _listed] = ()


def read_findings(reply: Reply) -> Findings:
    data = json_object(reply.text, *Findings.model_fields)
    if reply.truncated or (data is None and "{}" not in reply.text):
        raise NoFindingsError("The reply holds no whole JSON object of the form asked for.")
    try:
        findings = Findings.model_validate({k: v for k, v in (data or {}).items() if v})
    except ValidationError as error:
        raise NoFindingsError(f"The JSON has the wrong shape: {explain(error)}.") from None
    if len(findings.command) > LONGEST_COMMAND:
        raise NoFindingsError(f"The command is longer than {LONGEST_COMMAND:,} characters.")
    return findings


def comment(findings: Findings, outcome: Outcome | None, commit: str) -> str:
    """Write the comment, which may be empty. Only `outcome` decides whether it reproduces."""
    missing = [f"- {_sentence(each)}" for each in findings.missing[:MOST_LISTED] if each]
    duplicates = ", ".join(f"#{number}" for number in findings.duplicates)
    parts = [
        _reproduction(outcome, commit) if outcome and ran_to_its_end(outcome) else "",
        findings.cause and f"**Probable cause:** {_sentence(findings.cause)}",
        duplicates and f"**Possible duplicate of** {duplicates}",
        "\n".join(["**Missing from the report:**", *missing]) if missing else "",
        inert(findings.answer[: 2 * LONGEST_SENTENCE]),
    ]
    return unmarked("\n\n".join(filter(None, parts)))


def _reproduction(outcome: Outcome, commit: str) -> str:
    output = outcome.output.strip()
    if len(output) > LONGEST_OUTPUT:  # By whole lines, as redaction could miss half a secret.
        output = "…\n" + output[-LONGEST_OUTPUT:].partition("\n")[2]
    session = f"$ {outcome.command}\n{output}".rstrip() + f"\n[exit status {outcome.exit_code}]"
    verdict = "Does not reproduce" if outcome.ok else "Reproduces"
    return f"**{verdict}** on {commit[:10]}:\n\n{fenced(session, 'console')}"


def _sentence(text: str) -> str:
    return inert(line(text, LONGEST_SENTENCE))
