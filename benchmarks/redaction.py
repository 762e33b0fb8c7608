"""How much ordinary code redaction touches, and how it scales: python -m benchmarks.redaction"""

import platform
import sysconfig
import tempfile
import time
from collections import Counter
from pathlib import Path

from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings

TESTS = {"test", "tests", "idle_test"}
HOSTILE = (
    *("a", "a.", "a@", "a@a.", "1", "1 ", "+1 ", "4111-", "sk-", "eyJ", "eyJaaaaaaaaaaaa.", "\\n"),
    *("://a:", "token=", 'token="', "Bearer ", "XREDACTED", "a.corp.test", "\\na"),
    "-----BEGIN PRIVATE KEY-----",
    "-----BEGIN PRIVATE KEY-----" + ("A" * 39 + " ") * 5,
)
SIZE = 100_000


def share_touched(screen: Screen) -> None:
    library = Path(sysconfig.get_path("stdlib"))
    lines, touched, spent, size = Counter[str](), Counter[str](), 0.0, 0
    for path in library.rglob("*.py"):
        folders = set(path.relative_to(library).parts)
        if "site-packages" in folders:
            continue
        text = path.read_text(errors="replace")
        start = time.perf_counter()
        redacted = screen.redact(text)
        spent, size = spent + time.perf_counter() - start, size + len(text)
        if screen.placeholders.restore(redacted) != text:
            raise SystemExit(f"{path} does not come back as it was.")
        changed = sum(a != b for a, b in zip(text.split("\n"), redacted.split("\n"), strict=True))
        for part in ("its tests" if folders & TESTS else "the library", "both"):
            lines[part] += text.count("\n")
            touched[part] += changed
    print(f"Lines touched in Python {platform.python_version()} (target: under 0.1%)")
    for part, count in sorted(lines.items(), reverse=True):
        print(f"  {part:12}{touched[part]:6,} of {count:9,}  {touched[part] / count:.3%}")
    print(f"Speed: {size / spent / 1e6:.1f} MB a second")


def growth(screen: Screen) -> None:
    def seconds(unit: str, size: int) -> float:
        text, start = unit * (size // len(unit)), time.process_time()
        screen.redact(text)
        return time.process_time() - start

    rows = [(seconds(unit, SIZE), seconds(unit, 10 * SIZE)) for unit in HOSTILE]
    print(
        f"{len(rows)} hostile texts: ten times the size takes at most "
        f"{max(large / small for small, large in rows):.1f} times as long, "
        f"and at most {max(large for _, large in rows):.1f} s for 1 MB"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        share_touched(Screen.of(Settings(home=Path(home))))
        growth(Screen.of(Settings(home=Path(home), internal_hosts=("corp.test",))))


if __name__ == "__main__":
    main()
