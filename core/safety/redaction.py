"""Finding secrets and personal data in a text, and the placeholders that stand in for them.

Each pattern starts at a literal or at the start of a word, and bounds its repeats, so the time is
linear in the text. A group named `value` narrows what is found.
"""

import hmac
import re
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

MARK = "XREDACTED"
"""No word of any language or library, so that a damaged placeholder is still recognised."""
LONGEST = 40
_INTACT = re.compile(rf"{MARK}_[A-Z]{{1,12}}_[0-9a-fA-F]{{8}}")
_SUSPECT = re.compile(rf"{MARK}\w{{0,30}}|REDACTED_[A-Z]{{1,12}}_[0-9a-f]{{8}}", re.IGNORECASE)


class Finding(NamedTuple):
    start: int
    end: int
    rule: "Rule"


@dataclass(frozen=True)
class Rule:
    kind: str
    label: str
    """What the model is told that it was."""
    pattern: re.Pattern[str]
    confirm: Callable[[str], bool] = bool
    certain: bool = False
    """It is a secret beyond fair doubt, so a push can be refused for it."""
    hint: str = ""
    """Every match holds this, in any letter case, so lines without it are not searched."""


def find(text: str, rules: Iterable[Rule]) -> list[Finding]:
    """The findings in order. Those that overlap become one, and none spans lines."""
    merged: list[Finding] = []
    for found in sorted(_matches(text, rules), key=lambda f: (f.start, -f.end)):
        if merged and found.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(found.end, merged[-1].end))
        else:
            merged.append(found)
    return merged


def _matches(text: str, rules: Iterable[Rule]) -> Iterator[Finding]:
    lowered = text.encode("ascii", "replace").lower()  # unlike str.lower, it keeps every position
    for rule in rules:
        group = "value" if "value" in rule.pattern.groupindex else 0
        piece = _KEY_LINE if rule is _PRIVATE_KEY else _LINE
        for span in _lines_with(rule.hint, lowered) if rule.hint else [(0, len(text))]:
            for match in rule.pattern.finditer(text, *span):
                if match[group] and rule.confirm(match[group]):
                    for line in piece.finditer(text, *match.span(group)):
                        yield Finding(*line.span(), rule)


def _lines_with(hint: str, text: bytes) -> Iterator[tuple[int, int]]:
    wanted, end = hint.encode("ascii", "replace").lower(), 0
    while (position := text.find(wanted, end)) >= 0:
        start, end = text.rfind(b"\n", 0, position) + 1, text.find(b"\n", position)
        end = len(text) if end < 0 else end
        yield start, end


def _random(value: str) -> bool:
    """Whether a value looks real, unlike a manual's `ghp_xxxx…` or `AKIA…EXAMPLE`."""
    return len(set(value[-16:])) > 5 and not re.search("(?i)example|your[_-]|x{6}", value)


def _password(value: str) -> bool:
    mixed = re.search(r"\d", value) and re.search("[A-Za-z]", value)
    return bool(mixed) and _random(value)


def _card(value: str) -> bool:
    digits = [int(digit) for digit in reversed(value) if digit.isdigit()]
    luhn = sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    issuers = "3[47]" if len(digits) == 15 else "4|5[1-5]|2[2-7]|35|6011|65"
    return luhn % 10 == 0 and bool(re.match(issuers, value))


def _phone(value: str) -> bool:
    return 10 <= sum(map(str.isdigit, value)) <= 15


def _address(value: str) -> bool:
    return not _NO_ADDRESS.fullmatch(value)


def _key(kind: str, prefix: str, rest: str, certain: bool = True) -> Rule:
    # The boundary is checked after the prefix, which lets the engine skip ahead to that literal.
    # In JSON or a string literal, a line starts after the two characters `\n`.
    boundary = rf"(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[nrt]{prefix}))"
    confirm = _password if prefix == "sk-" else _random
    return Rule(kind, "SECRET", re.compile(prefix + boundary + rest, re.ASCII), confirm, certain)


def _assigned(hint: str, name: str) -> Rule:
    pattern = (
        rf"(?i:{name})"
        r"""(?:\\?["'])?[ \t]{0,8}+(?::=|=>|[:=])[ \t]{0,8}+(?:\\?(?P<quote>["']))?"""
        r"""(?P<value>(?(quote)[^\s"'\\{}<>]{8,255}+|"""
        # Bare, with punctuation that no name holds. After `= ` that would be an expression.
        r"(?:(?<!= )\w[\w+/=.-]{0,64}+[!@#$%^*][\w+/=.!@#$%^*~?-]{0,190}+|[\w+/=-]{8,255}+)))"
        r"""(?(quote)|(?![^\s"'\\&]))"""
    )
    return Rule("assigned secret", "SECRET", re.compile(pattern), _password, hint=hint)


# A git remote, an image like `logo@2x.png`, or an address that is plainly a stand-in.
_NO_ADDRESS = re.compile(
    r"git@.*|foo@bar\.com|.*@\d(\.\d)?x\.[a-z]+"
    r"|(.|foo|bar|baz|user|name|test|me|you|someone|nobody|.?person)\d*@(.*\.)?example\.(com|net|org)"
)
_LINE = re.compile(r"[^\r\n]+")
_KEY_LINE = re.compile(r"(?<!\\)[A-Za-z0-9+/]{16,}+=*+|(?<![^\n])[A-Za-z0-9+/]++=*+(?![^\r\n])")
_PRIVATE_KEY = Rule(
    "private key",
    "SECRET",
    # The body may be quoted, indented or numbered, and its end may be cut off.
    re.compile(
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"(?P<value>(?:(?:(?!-----)[\s\S]){0,160}?[A-Za-z0-9+/]{40,}+=*+)++"
        r"(?:(?:(?!-----)[\s\S]){0,160}+(?=-----END))?)"
    ),
    certain=True,
)

SECRETS = (
    _PRIVATE_KEY,
    _key("AWS access key", "A[KS]IA", r"[A-Z0-9]{16}\b"),
    _key("GitHub token", "gh[pousr]_", r"[A-Za-z0-9]{30,255}+"),
    _key("GitHub token", "github_pat_", r"\w{40,255}+"),
    _key("GitLab token", "gl(?:pat|ptt|cbt)-", r"[\w-]{20,255}+"),
    _key("Gitea token", "gt[ao]_", r"[a-z0-9]{40,255}+"),
    _key("model API key", "sk-", r"(?=[\w-]{0,40}[A-Za-z0-9]{16})[\w-]{20,255}+"),
    _key("Google API key", "AIza", r"[\w-]{35}"),
    _key("Slack token", "xox[abeprs]-", r"\d[A-Za-z0-9-]{16,255}+"),
    _key("Slack webhook", r"hooks\.slack\.com/services/", r"T[\w/]{30,100}+"),
    _key("Stripe key", "[sr]k_live_", r"[A-Za-z0-9]{20,255}+"),
    _key("SendGrid key", r"SG\.", r"[\w-]{22}\.[\w-]{43}"),
    _key("npm token", "npm_", r"[A-Za-z0-9]{36}\b"),
    _key("PyPI token", "pypi-AgE", r"[\w-]{50,1000}+"),
    _key("Hugging Face token", "hf_", r"[A-Za-z0-9]{34}\b"),
    _key("Prefect key", "pn[ub]_", r"[A-Za-z0-9]{36}\b"),
    _key("Vault token", r"hv[sb]\.", r"(?=[\w-]{0,80}\d)[\w-]{24,255}+"),
    Rule(
        "JSON web token",
        "SECRET",
        re.compile(r"eyJ(?<![\w-]eyJ)[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10,}+", re.ASCII),
    ),
    Rule(
        "password in a URL",
        "SECRET",
        re.compile(r"://[\w.%+-]{0,64}+:(?P<value>[^\s/@'\"`\\<{$]{6,200}+)@"),
    ),
    Rule(
        "authorization header",
        "SECRET",
        re.compile(
            r"(?:Bearer|Basic|token|(?i:authorization: \w{1,9})) (?P<value>[\w.~+/-]{20,}+=*+)",
            re.ASCII,
        ),
        _password,
    ),
    _assigned("token", "token"),
    _assigned("secret", "secret"),
    _assigned("passw", "passw(?:or)?d"),
    _assigned("key", "(?:api|access|secret|private|account)[_-]?key"),
)

PERSONAL = (
    Rule(
        "email address",
        "EMAIL",
        re.compile(
            r"(?:(?<![\w.+\\-])(?<!://)|(?<=\\[nrt]))[.+-]{0,8}+(?P<value>\w[\w.+-]{0,63}+"
            # Not a decorator after a line number, as `grep -n` shows it: 12-@app.get
            r"(?<!\d-)@(?:[A-Za-z0-9-]{1,63}+\.){1,8}[A-Za-z]{2,24}+)(?![\w(])"
        ),
        _address,
        hint="@",
    ),
    Rule(
        "phone number",
        "PHONE",
        re.compile(
            r"\+(?<![\w)\]+]\+)(?!\d+\.\d+(?![.\d]))[1-9]\d{0,2}(?:[ .-]?\(\d{1,4}\))?"
            r"(?:[ .-]?\d){6,13}+(?![\w:]|\.\d)"
        ),
        _phone,
    ),
    Rule(
        "phone number",
        "PHONE",
        re.compile(r"(?<![\w.-])(?:\([2-9]\d\d\) ?|[2-9]\d\d-)\d{3}-\d{4}(?![\w-])"),
        hint="-",
    ),
    Rule(
        "card number",
        "CARD",
        re.compile(
            r"[2-6](?<![\w.-].)\d{3}([ -]?)(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{5})(?![\w-]|\.\d)"
        ),
        _card,
    ),
)


def host_rule(domain: str) -> Rule:
    """The rule that finds a domain, and every name under it."""
    name = re.escape(domain := domain.strip("*."))
    pattern = rf"(?<![a-z0-9-])(?:[a-z0-9-]{{1,63}}+\.){{0,8}}{name}(?![a-z0-9-])"
    return Rule("internal host name", "HOST", re.compile(pattern, re.IGNORECASE), hint=domain)


class Placeholders:
    def __init__(self, key_file: Path) -> None:
        self._key_file = key_file
        self._values: dict[str, str] = {}
        self._ordinary: dict[str, bool] = {}
        self.moved: set[str] = set()
        """Secrets that the model has put somewhere new, where no rule may recognise them."""

    @cached_property
    def _key(self) -> bytes:
        """This machine's secret for naming placeholders.

        Without a key, trying every phone number would reverse its placeholder.
        """
        self._key_file.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{self._key_file}.lock"):
            self._key_file.touch(mode=0o600)
            if not self._key_file.read_bytes():
                self._key_file.write_bytes(secrets.token_bytes(32))
            return self._key_file.read_bytes()

    def hide(self, value: str, label: str, *, restorable: bool = True) -> str:
        """The value's placeholder. Two differ only in letter case if their values do."""
        names = (f"{MARK}_{label}_{self._name(value, attempt)}" for attempt in count())
        return next(
            n for n in names if not restorable or self._values.setdefault(n, value) == value
        )

    def _name(self, value: str, attempt: int) -> str:
        """Five letters, which have 32 spellings, and three hex digits."""
        digest = self._digest(f"{attempt // 32} {value.lower()}")
        capitals = 0 if value == value.lower() else self._digest(f"{attempt} {value}")[0] % 31 + 1
        letters = (
            ("ABCDEF" if capitals >> at & 1 else "abcdef")[digest[at] % 6] for at in range(5)
        )
        return "".join(letters) + digest.hex()[-3:]

    def _digest(self, text: str) -> bytes:
        return hmac.digest(self._key, text.encode(errors="replace"), "sha256")

    def restore(self, text: str) -> str:
        return _INTACT.sub(lambda match: self._values.get(match[0], match[0]), text)

    def notice(self, text: str, *, from_model: bool) -> None:
        """A look-alike that the repository had before the model wrote it is ordinary text."""
        for suspect in _SUSPECT.findall(text):
            ours = suspect in self._values or "_CREDENTIAL_" in suspect
            self._ordinary.setdefault(suspect, not (from_model or ours))
        for placeholder, value in self._values.copy().items() if from_model else ():
            if "_SECRET_" in placeholder and not value.isalpha() and value in text:
                self.moved.add(value)

    def leftover(self, text: str) -> str | None:
        return next((s for s in _SUSPECT.findall(text) if not self._ordinary.get(s)), None)
