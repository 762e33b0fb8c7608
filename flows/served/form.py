"""The types of the served flows' parameters, from which the Prefect UI draws its forms."""

from typing import Annotated, Any, ClassVar

from pydantic import ConfigDict, StringConstraints, model_validator

from prefect_gitea.settings import DECLARED, Options, Route

Word = Annotated[str, StringConstraints(strip_whitespace=True)]
"""A name. The UI gives each text a box of several lines, where Enter adds one."""


def _offered(schema: dict[str, Any], options: type["ServedOptions"]) -> None:
    """Leave out what has no effect, and the defaults, which a form would send as if chosen."""
    schema.pop("additionalProperties")  # A caller may still give what the form leaves out.
    schema["properties"] = {
        name: {key: value for key, value in field.items() if key != "default"}
        for name, field in schema["properties"].items()
        if (scope := DECLARED[name].scope).route is not Route.NONE
        and scope.includes(options.command)
    }


class ServedOptions(Options):
    """How this run behaves. What is left empty is as the operator has set it."""

    model_config = ConfigDict(
        title="Options", str_strip_whitespace=True, json_schema_extra=_offered
    )

    command: ClassVar[str] = "run"
    """The command whose options the form offers."""

    @model_validator(mode="before")
    @classmethod
    def _from_options(cls, given: Any) -> Any:
        return given.model_dump(exclude_unset=True) if isinstance(given, Options) else given


class TrialOptions(ServedOptions):
    """How the attempts behave. What is left empty is as the operator has set it."""

    command: ClassVar[str] = "trial"


class ReviewOptions(ServedOptions):
    """How this review behaves. What is left empty is as the operator has set it."""

    command: ClassVar[str] = "review"


class TriageOptions(ReviewOptions):
    """How this triage behaves. What is left empty is as the operator has set it."""
