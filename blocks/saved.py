"""Saved blocks, and whether a block or an option has the last word.

An option beats the block named `default`. But the shell that ran `setup` still has its variables,
which would hide every later edit in the Prefect UI. So `setup` records the values that it saw, and
an option that still has such a value gives way to a field that no longer has it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from prefect.blocks.core import Block
from pydantic import SecretStr

from prefect_gitea.digest import digest
from prefect_gitea.settings import Settings

B = TypeVar("B", bound=Block)
DEFAULT = "default"


def load_saved(kind: type[B], name: str) -> B | None:
    try:
        block: B = kind.load(name, _sync=True)  # type: ignore[call-arg, assignment]
    except ValueError:
        return None
    return block


@dataclass(frozen=True)
class DefaultBlock(Generic[B]):
    """The block of one kind that is named `default`, beside the options for its fields."""

    kind: type[B]
    settings: Settings
    options: Mapping[str, str]
    """For each field, the name of its option."""
    given: Mapping[str, Any]
    """The fields to which the options give a value."""
    address: frozenset[str]
    """The fields that say where the block's secrets are sent."""
    completed: Callable[[], B]
    """Makes the block that the options describe, completed from the saved one."""

    def resolve(self) -> B:
        """The block to use. A secret stays with the address that it was given for."""
        seen = self._seen() if self.settings.gives_way else {}
        saved = load_saved(self.kind, DEFAULT) if seen else None
        newer = {
            field: value
            for field, value in self.given.items()
            if self.options[field] not in self.settings.gives_way or _mark(value) != seen.get(field)
        }
        if not saved or self.address & newer.keys():
            return self.completed()
        edits = {f: value for f, value in _edits(saved, seen).items() if f not in newer}
        if self.address & edits.keys():
            public = {f: value for f, value in newer.items() if not isinstance(value, SecretStr)}
            return saved.model_copy(update=public)
        block = self.completed()
        is_same = all(_mark(getattr(block, field)) == seen[field] for field in self.address)
        return block.model_copy(update=edits) if is_same else block

    def save(self, block: B) -> list[str]:
        """Save what `resolve` gave. Returns the fields in which an edit beat its option."""
        from prefect.blocks.system import Secret

        seen, before = self._seen(), load_saved(self.kind, DEFAULT)
        kept = [
            field
            for field, value in (_edits(before, seen) if before else {}).items()
            if value == getattr(block, field) and self.given.get(field, ...) != value
        ]
        seen = {f: seen[f] if f in kept else _mark(getattr(block, f)) for f in self.options}
        block.save(DEFAULT, overwrite=True)
        Secret(value={"version": 1, "fields": seen}).save(self._record, overwrite=True)
        return [field for field in kept if field in self.given]

    def _seen(self) -> dict[str, str]:
        """A digest of each value that `setup` last saw."""
        from prefect.blocks.system import Secret

        record: Any = load_saved(Secret, self._record)
        return dict(record.get()["fields"]) if record else {}

    @property
    def _record(self) -> str:
        return f"{self.kind.get_block_type_slug()}-at-setup"


def _edits(block: Block, seen: Mapping[str, str]) -> dict[str, Any]:
    return {field: value for field, value in block if field in seen and _mark(value) != seen[field]}


def _mark(value: object) -> str:
    if isinstance(value, SecretStr):
        value = value.get_secret_value()
    # A form may save an empty field as "", and 300.0 as 300.
    return digest(float(value) if isinstance(value, int) else None if value == "" else value)
