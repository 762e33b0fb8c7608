"""Order a repository's files by how likely a goal is to need them."""

import math
from collections.abc import Sequence
from pathlib import Path

from prefect_gitea.codemap.mentions import named_files
from prefect_gitea.codemap.sources import Sources
from prefect_gitea.codemap.words import terms


def rank_files(
    root: Path, paths: Sequence[str], goal: str, evidence: str, cache: Path
) -> list[str]:
    """All of `paths`, best first. `evidence` is the output of a failing check, or empty."""
    sources, wanted = Sources(root), set(terms(f"{goal}\n{evidence}"))
    held = {path: wanted & terms(path.encode() + sources.read(path)).keys() for path in paths}
    rarity = {
        t: math.log(1 + len(paths) / (1 + sum(t in h for h in held.values()))) for t in wanted
    }
    ranked = sorted(paths, key=lambda path: -sum(rarity[term] for term in held[path]))
    return list(dict.fromkeys([*named_files(f"{goal}\n{evidence}", paths), *ranked]))
