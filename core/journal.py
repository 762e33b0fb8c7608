"""What all entries of a journal share. Each kind is defined beside the code that writes it."""

from typing import Literal, Protocol, TypeVar

from pydantic import BaseModel, ConfigDict

from prefect_gitea.llm.messages import Model, Reply, Usage


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    version: Literal[1] = 1


E = TypeVar("E", bound=Entry)


class Records(Protocol):
    """A journal, as the code below `run` uses it."""

    @property
    def id(self) -> str: ...

    def append(self, entry: Entry) -> None: ...

    def all(self, kind: type[E]) -> list[E]: ...

    def reply(self, label: str) -> Reply | None: ...

    def recording(self, model: Model, label: str, start: int = 0) -> Model: ...

    def usage(self, prefix: str) -> Usage: ...
