"""The one place that decides whether a tool, plan node, validation or Gitea action may run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, Self

from prefect_gitea.errors import DeniedError
from prefect_gitea.frontend import wording
from prefect_gitea.settings import Options, PermissionMode

SHELL = "bash"
Permission = Literal["yes", "ask", "no"]


class Tier(StrEnum):
    SAFE = "safe"
    MODERATE = "moderate"
    DANGEROUS = "dangerous"
    ESCALATION = "escalation"


Needs = dict[str, Tier]
"""The tools and actions that some work uses, with their tiers."""

_PERMISSIONS: dict[PermissionMode, tuple[Permission, Permission, Permission, Permission]] = {
    "plan": ("yes", "no", "no", "no"),
    "default": ("yes", "ask", "ask", "ask"),
    "accept-edits": ("yes", "yes", "ask", "ask"),
    "ci": ("yes", "yes", "no", "no"),
    "bypass": ("yes", "yes", "yes", "yes"),
}


@dataclass(frozen=True)
class Policy:
    mode: PermissionMode = "ci"
    allow: frozenset[str] = frozenset()
    deny: frozenset[str] = frozenset()
    confirm: Callable[[str], bool] | None = None
    """Puts a question to the user. Without one, whatever needs asking is denied."""
    confirm_once: Mapping[str, Callable[[], bool]] = field(default_factory=dict)
    """For a tool that has one question for all its calls, what asks that in place of `confirm`."""

    approved: set[str] = field(default_factory=set)
    """What the user has allowed for the work at hand."""

    @classmethod
    def of(cls, options: Options, confirm: Callable[[str], bool] | None = None) -> Self:
        mode = options.permission_mode or ("default" if confirm else "ci")
        return cls(mode, frozenset(options.allow), frozenset(options.deny), confirm)

    def permission(self, name: str, tier: Tier) -> Permission:
        if name in self.deny:
            return "no"
        if name in self.allow | self.approved or (self.mode == "ci" and name == SHELL):
            return "yes"
        permission = _PERMISSIONS[self.mode][list(Tier).index(tier)]
        return "no" if permission == "ask" and not self.confirm else permission

    def require(self, name: str, tier: Tier, detail: str = "") -> None:
        """Return if `name` may run, after asking where the mode says so."""
        permission = self.permission(name, tier)
        if permission == "no":
            raise DeniedError(
                f"{name} is denied by {wording().setting('deny')}."
                if name in self.deny
                else f"{name} ({tier}) is denied in permission mode {self.mode}; "
                f"{wording().setting('allow', name)} permits it."
            )
        if permission == "ask" and not self._confirmed(name, detail):
            raise DeniedError(f"{name} was denied by the user.")

    def _confirmed(self, name: str, detail: str) -> bool:
        if name in self.confirm_once:
            return self.confirm_once[name]()
        return bool(self.confirm and self.confirm(f"Allow {name} {detail}?"))

    @property
    def allows_shell(self) -> bool:
        return self.permission(SHELL, Tier.DANGEROUS) != "no"
