"""From the judged findings to a review: what stands inline, and what was said before."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from prefect_gitea.llm.budget import clip_bytes
from prefect_gitea.markdown import LISTED, LONGEST_TEXT, code, fenced, inert, line, prose
from prefect_gitea.reviews.config import ReviewConfig
from prefect_gitea.reviews.diff import FileDiff
from prefect_gitea.reviews.earlier import EarlierReviews, Review, Standing
from prefect_gitea.reviews.findings import Assessment, Finding
from prefect_gitea.reviews.pull import Pull
from prefect_gitea.reviews.trees import Judged
from prefect_gitea.safety.hidden import without_invisible

MOST_INLINE = 30
MOST_STANDING = 50
QUOTED_BYTES = 1500


@dataclass(frozen=True)
class Conclusions:
    """All that a review has to say."""

    summaries: Sequence[str]
    judged: Sequence[Judged]
    mended: Sequence[Finding]
    left_out: Mapping[str, str]
    read_whole: bool
    since: str | None
    objection: str
    """Why nothing was run."""


def worth_posting(
    pull: Pull, assessments: Sequence[Assessment], config: ReviewConfig
) -> list[Finding]:
    """Return the findings that the repository wants to hear, each once and the gravest first."""
    paths = {file.path for file in pull.files}
    findings = (
        each.model_copy(update={"path": re.sub(r"^(\.|a|b)?/", "", each.path)})
        if each.path not in paths
        else each
        for assessment in assessments
        for each in assessment.comments or ()
        if each.body and each.reaches(config.lowest_severity)
    )
    wanted = (each for each in dict.fromkeys(findings) if not config.skips(each.path))
    return sorted(wanted, key=lambda each: each.rank)


def compose(pull: Pull, earlier: EarlierReviews, found: Conclusions) -> Review:
    lines = {file.path: file.lines() for file in pull.files}
    places = {file.path: _places(file) for file in pull.files}
    still = [each for each in earlier.standing.findings if each not in found.mended]
    held = [each for each in found.judged if each.verdict != "refuted"]
    inline: list[dict[str, str | int]] = []
    elsewhere, keys, new, repeated = [], [], [], 0
    for judged in sorted(held, key=lambda each: (each.finding.rank, each.verdict != "reproduced")):
        finding = judged.finding
        path, number = finding.path, finding.line or 0
        own = _keys(finding, place := places.get(path, {}).get(number))
        # With nothing open in its file, a reproduced fault is a new one, or one that is back.
        is_news = judged.verdict == "reproduced" and all(each.path != path for each in still)
        if earlier.keys.intersection(own) and not is_news:
            repeated += 1
            continue
        keys += own
        new.append(_as_shown(judged))
        body = _comment(judged, lines.get(path, {}).get(number))
        if place and len(inline) < MOST_INLINE:
            inline.append({"path": path, "new_position": number, "body": body})
        else:
            elsewhere.append(f"{code(finding.place)}\n\n{body}")
    refuted, unrun = len(found.judged) - len(held), found.objection
    parts = [
        *(map(inert, found.summaries) if found.summaries else ["There are no lines to review."]),
        found.since and f"This covers what changed since {code(found.since[:10])}.",
        refuted and f"{refuted} suspected fault(s) did not show when tested, and are left out.",
        new and unrun and f"Nothing was run, because {unrun}.",
        _section("Other comments", "\n\n".join(elsewhere)),
        _section("Mended", _listed([_recalled(each) for each in found.mended])),
        _section("Still open", _listed([_recalled(each) for each in still])),
        _section(
            "Not reviewed",
            _listed([f"{code(path)}: {prose(why)}" for path, why in found.left_out.items()]),
        ),
        repeated and f"{repeated} comment(s) would repeat an earlier review.",
    ]
    standing = Standing(findings=(*new, *still)[:MOST_STANDING], read_whole=found.read_whole)
    return Review("\n\n".join(str(part) for part in parts if part), inline, keys, standing)


def _comment(judged: Judged, old_line: str | None) -> str:
    finding, reproduced = judged.finding, judged.verdict == "reproduced"
    parts = [inert(finding.body)]
    if finding.severity or finding.proof:
        why = f": {judged.note}" if judged.note and not reproduced else ""
        parts.insert(0, f"**{(finding.severity or 'finding').title()}** · {judged.verdict}{why}")
    if finding.suggestion is not None and finding.suggestion not in ("", old_line):
        removed = [] if old_line is None else [f"-{old_line}"]
        added = [f"+{row}" for row in finding.suggestion.splitlines()]
        parts += ["Suggested:", _quoted("\n".join([*removed, *added]), "diff")]
    if reproduced:
        parts += [
            "This command fails with the change, and passes without it:",
            inert(fenced(finding.proof or "", "sh")),
            _quoted(judged.note.strip(), "text"),
        ]
    return "\n\n".join(parts)


def _as_shown(judged: Judged) -> Finding:
    """Strip a finding of all that its comment does not show, since a follow-up will obey it."""

    def shown(text: str) -> str:
        return without_invisible(text)[:LONGEST_TEXT].encode(errors="replace").decode()

    finding, suggestion = judged.finding, shown(judged.finding.suggestion or "")
    return Finding(
        path=line(finding.path, 160),
        line=finding.line,
        severity=finding.severity,
        body=shown(finding.body),
        suggestion=suggestion if 0 < len(suggestion.encode()) < QUOTED_BYTES // 4 else None,
        proof=shown(finding.proof or "") if judged.verdict == "reproduced" else None,
    )


def _quoted(text: str, language: str) -> str:
    return inert(fenced(clip_bytes(text, QUOTED_BYTES), language))


def _recalled(finding: Finding) -> str:
    return f"{code(finding.place)}: {prose(line(finding.body, 120))}"


def _section(heading: str, text: str) -> str:
    return text and f"### {heading}\n\n{text}"


def _listed(items: Sequence[str]) -> str:
    more = [f"and {len(items) - LISTED} more"] * (len(items) > LISTED)
    return "\n".join(f"- {item}" for item in [*items[:LISTED], *more])


def _places(file: FileDiff) -> dict[int, tuple[str, int]]:
    """Identify a line by its text and by how many like it precede it, so that it may move."""
    seen: Counter[str] = Counter()
    places = {}
    for number, row in file.lines().items():
        seen[text := row.strip()] += 1
        places[number] = text, seen[text]
    return places


def _keys(finding: Finding, place: tuple[str, int] | None) -> list[str]:
    """Any two of the file, the line and the words make a comment the same as an earlier one."""
    path, words = finding.path, re.findall(r"\w+", finding.body.lower())
    pairs: Iterable[object] = [(path, words), *([(path, place), (place, words)] if place else [])]
    return [hashlib.sha256(repr(pair).encode()).hexdigest()[:10] for pair in pairs]
