"""What the model reports of a change, and how that is read from its reply."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from prefect_gitea.errors import RejectedError, explain
from prefect_gitea.llm.json_reply import json_object
from prefect_gitea.llm.messages import Reply

Severity = Literal["bug", "risk", "nit"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity)
"""The gravest first."""


class NoReviewError(RejectedError):
    pass


def _known_severity(value: Any) -> str | None:
    """Ignore an unknown word, which is no reason to lose the finding."""
    word = str(value).strip().lower()
    return word if word in SEVERITIES else None


def _stripped(value: Any) -> Any:
    return value.strip() if isinstance(value, str) else value


Text = Annotated[str, BeforeValidator(_stripped)]


class Finding(BaseModel):
    model_config = ConfigDict(frozen=True)

    path: Text
    line: int | None = None
    body: Text
    severity: Annotated[Severity | None, BeforeValidator(_known_severity)] = None
    suggestion: str | None = None
    """The line's new text."""
    proof: Text | None = None
    """A command that exits 0 on sound code."""

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}" if self.line else self.path

    @property
    def rank(self) -> int:
        return SEVERITIES.index(self.severity or "risk")

    def reaches(self, lowest: Severity) -> bool:
        """Tell whether it is grave enough to be posted. One without a severity always is."""
        return not self.severity or self.rank <= SEVERITIES.index(lowest)


class Assessment(BaseModel):
    """The model's reply for one part of a diff."""

    model_config = ConfigDict(frozen=True)

    summary: Text
    comments: tuple[Finding, ...] | None = None
    mended: tuple[int, ...] | None = None
    """The numbers of earlier findings, from 1."""


def read_assessment(reply: Reply) -> Assessment:
    if reply.truncated:
        raise NoReviewError("The reply was cut off at the token limit. Write fewer comments.")
    if (data := json_object(reply.text, "summary")) is None:
        raise NoReviewError('The reply holds no JSON object with "summary".')
    try:
        assessment = Assessment.model_validate(data)
    except ValidationError as error:
        raise NoReviewError(f"The JSON has the wrong shape: {explain(error)}.") from None
    if not assessment.summary:
        raise NoReviewError("The summary is empty.")
    return assessment
