"""What a text passes before it leaves the machine: redaction, and the operator's content guard."""

import base64
import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self
from urllib.parse import quote, quote_plus, unquote

import httpx
from pydantic import BaseModel, ValidationError

from prefect_gitea.errors import BlockedError, UsageError
from prefect_gitea.frontend import wording
from prefect_gitea.safety.hidden import without_invisible
from prefect_gitea.safety.redaction import PERSONAL, SECRETS, Placeholders, Rule, find, host_rule
from prefect_gitea.settings import KEY_VARIABLES, Settings

SHORTEST = 8
"""A shorter value, such as the key `ollama`, is a dummy. Replacing it would garble the text."""
SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS(WORD|WD|PHRASE)|KEY(?![A-Z])|AUTH|CREDENTIAL", re.I)
_VARIABLES = (
    *KEY_VARIABLES,
    "GITEA_ACCESS_TOKEN",
    "GITEA_WEBHOOK_SECRET",
    "GITEA_TOKEN",
    "GITHUB_TOKEN",
    "CI_JOB_TOKEN",
    "PREFECT_API_KEY",
)
_LOGINS = ("PREFECT_API_AUTH_STRING", "PREFECT_SERVER_API_AUTH_STRING")
_PASSWORD_IN_URL = re.compile(r"://[^/\s:]*:([^/\s]+)@")

MODERATION_SECONDS = 30

SCRUBBED = "********"


def credentials(settings: Settings) -> set[str]:
    servers = settings.mcp_server
    passed = (*settings.pass_env, *settings.setup_env, *(n for s in servers for n in s.pass_env))
    values = settings.secrets()
    values += [os.getenv(server.token_env, "") for server in servers if server.token_env]
    values += [os.getenv(name, "") for name in (*_VARIABLES, *filter(SECRET_NAME.search, passed))]
    values += [os.getenv(name, "").split(":", 1)[-1] for name in _LOGINS]
    urls = (settings.gitea_url, settings.base_url, settings.conda_mirror)
    for url in (*urls, *map(os.getenv, passed)):
        values += map(unquote, _PASSWORD_IN_URL.findall(url or ""))
    return {value.strip() for value in values if len(value.strip()) >= SHORTEST}


def encodings(secret: str) -> set[str]:
    raw = secret.encode(errors="replace")
    forms = {secret, quote(raw), quote(raw, safe=""), quote_plus(raw), json.dumps(secret)[1:-1]}
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        forms.add(encode(raw).decode())
        # Inside a longer text, such as `user:token`, it starts at one of three offsets, and the
        # characters at its two ends depend on its neighbours.
        for offset, first in enumerate((0, 2, 3)):
            last = (offset + len(raw)) * 4 // 3
            forms.add(encode(bytes(offset) + raw).decode()[first:last])
    return forms


def map_texts(value: Any, change: Callable[[str], str]) -> Any:
    match value:
        case str():
            return change(value)
        case dict():
            return {map_texts(key, change): map_texts(item, change) for key, item in value.items()}
        case list() | tuple():
            return [map_texts(item, change) for item in value]
    return value


class _Verdict(BaseModel):
    flagged: bool
    categories: dict[str, bool | None] = {}


class _Moderation(BaseModel):
    results: tuple[_Verdict, ...]


def apply_rules(text: str, what: str, rules: Sequence[re.Pattern[str]]) -> None:
    plain = unicodedata.normalize("NFKC", without_invisible(text))
    for rule in rules:
        if rule.search(plain):
            raise BlockedError(f"Blocked: {what} matches the deny rule `{rule.pattern}`.")


def moderate(text: str, what: str, url: str, settings: Settings) -> None:
    """Ask the moderation endpoint. No answer blocks too, or an outage would lift the guard."""
    key, model = settings.moderation_key, settings.moderation_model
    unchecked = f"Blocked: {what} could not be checked, because the moderation endpoint"
    try:
        response = httpx.post(
            url,
            json={"input": text.encode(errors="replace").decode()}
            | ({"model": model} if model else {}),
            headers={"Authorization": f"Bearer {key.get_secret_value()}"} if key else {},
            timeout=MODERATION_SECONDS,
        )
        if not response.is_success:
            raise BlockedError(f"{unchecked} answered {response.status_code}.")
        verdicts = _Moderation.model_validate_json(response.content).results
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise BlockedError(f"{unchecked} cannot be reached ({type(error).__name__}).") from None
    except ValidationError:
        verdicts = ()
    if not verdicts:
        raise BlockedError(f"{unchecked} gave no verdict.")
    for verdict in verdicts:
        if verdict.flagged:
            reasons = ", ".join(name for name, hit in verdict.categories.items() if hit)
            raise BlockedError(f"Blocked: moderation flagged {what} ({reasons or 'no category'}).")


class Screen:
    """One for a run, shared by its threads."""

    def __init__(self, settings: Settings, notify: Callable[[str], None]) -> None:
        self._settings = settings
        self._notify = notify
        self._own: set[str] = set()
        self._warned: set[str] = set()
        self._denied = _compile(settings.deny_patterns, "deny-patterns", re.IGNORECASE)
        private = _compile(settings.redact_patterns, "redact-patterns", re.NOFLAG)
        self._rules = (
            *SECRETS,
            *PERSONAL,
            *map(host_rule, settings.internal_hosts),
            *(Rule("match of --redact-patterns", "PRIVATE", pattern) for pattern in private),
        )
        self.placeholders = Placeholders(settings.home / "redaction.key")
        for secret in credentials(settings):
            self.add_secret(secret)

    @classmethod
    def of(cls, settings: Settings, notify: Callable[[str], None] = lambda _: None) -> Self:
        return cls(settings, notify)

    def add_secret(self, value: str | None) -> None:
        if value and len(value := value.strip()) >= SHORTEST:
            self._own.update(encodings(value))

    def scrub(self, text: str) -> str:
        """The text without our own credentials, for a log, a comment or a result."""
        for form in self._own_in(text):
            text = text.replace(form, SCRUBBED)
        # Text is shortened before it gets here, and a cut may go through a credential.
        pieces = _CUT.split(text) if "…" in text else [text]
        for cut in range(1, len(pieces), 2):
            for form in self._own.copy():
                if size := _overlap(pieces[cut - 1], form):
                    pieces[cut - 1] = pieces[cut - 1][:-size] + SCRUBBED
                if size := _overlap(form, pieces[cut + 1]):
                    pieces[cut + 1] = SCRUBBED + pieces[cut + 1][size:]
        return "".join(pieces)

    def mask(self, text: str) -> str:
        """As `scrub`, and also without the private data that `--redaction` looks for."""
        text = self.scrub(text)
        found = [] if self._settings.redaction == "off" else find(text, self._rules)
        for start, end, _ in reversed(found):
            text = f"{text[:start]}{SCRUBBED}{text[end:]}"
        return text

    def conceal(self, text: str) -> str:
        """As `scrub`, for a text that a model reads later: it cannot write these into a file."""
        for form in self._own_in(text):
            text = text.replace(form, self.placeholders.hide(form, "CREDENTIAL", restorable=False))
        return text

    def redact(self, text: str) -> str:
        """The text as a model may see it. Our own credentials go in every mode."""
        mode = self._settings.redaction
        pieces = []
        for form in self._own_in(text):
            # NUL keeps the rules below from taking the placeholder for part of a secret.
            hidden = self.placeholders.hide(form, "CREDENTIAL", restorable=False)
            text = text.replace(form, f"\0{hidden}\0")
        moved = [value for value in self.placeholders.moved.copy() if value in text]
        rules = [*self._rules, *(Rule("secret", "SECRET", re.compile(re.escape(v))) for v in moved)]
        for index, part in enumerate(_OWN_PLACEHOLDER.split(text)):
            position = 0
            for start, end, rule in () if index % 2 or mode == "off" else find(part, rules):
                if mode == "redact":
                    hidden = self.placeholders.hide(part[start:end], rule.label)
                    pieces += [part[position:start], hidden]
                    position = end
                else:
                    self._object(rule.kind)
            pieces.append(part[position:])
        return "".join(pieces)

    def leftover(self, text: str) -> str | None:
        """A placeholder in a restored reply: mangled, made up, or one of our own credentials."""
        return self.placeholders.leftover(text)

    @property
    def guarded(self) -> bool:
        return bool(self._denied or self._settings.moderation_url)

    def check(self, text: str, what: str) -> None:
        """Raise BlockedError if the content guard objects. `what` is like "the goal"."""
        if self._denied:
            apply_rules(text, what, self._denied)
        if self._settings.moderation_url and text.strip():
            moderate(self.redact(text), what, self._settings.moderation_url, self._settings)

    def added_secrets(self, before: str, after: str) -> list[str]:
        """The kinds of the secrets that `after` holds and `before` does not."""
        certain = [rule for rule in SECRETS if rule.certain]
        known = {before[start:end] for start, end, _ in find(before, certain)}
        kinds = {f.rule.kind for f in find(after, certain) if after[f.start : f.end] not in known}
        if set(self._own_in(after)) - set(self._own_in(before)):
            kinds.add("credential of the agent")
        return sorted(kinds)

    def _own_in(self, text: str) -> list[str]:
        """The forms of our credentials in a text: longest first, as one may hold another."""
        return sorted((f for f in self._own.copy() if f in text), key=lambda f: (-len(f), f))

    def _object(self, kind: str) -> None:
        if self._settings.redaction == "block":
            raise BlockedError(
                f"Blocked: a text for the model holds private data ({kind}). "
                f"Remove it, or send a placeholder with {wording().setting('redaction', 'redact')}."
            )
        if kind not in self._warned:
            self._warned.add(kind)
            self._notify(f"Private data ({kind}) goes to the model unchanged: --redaction is warn.")


_OWN_PLACEHOLDER = re.compile(r"\0(\w+_CREDENTIAL_\w{8})\0")

_CUT = re.compile(r"((?:\\n|\n)?(?:\[…[^\]\n]{0,60}\]|…)(?:\\n|\n)?)")


def _overlap(first: str, second: str) -> int:
    """The length of the longest end of `first` that starts `second`, if it could be a secret."""
    start = max(0, len(first) - len(second)) - 1
    while len(second) >= SHORTEST and (start := first.find(second[:SHORTEST], start + 1)) >= 0:
        if second.startswith(first[start:]):
            return len(first) - start
    return 0


def _compile(patterns: Iterable[str], option: str, flags: re.RegexFlag) -> list[re.Pattern[str]]:
    try:
        return [re.compile(pattern, flags | re.MULTILINE) for pattern in patterns if pattern]
    except re.error as error:
        raise UsageError(f"--{option} holds a faulty regular expression: {error}.") from None
