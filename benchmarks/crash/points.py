"""What goes wrong, and when: a delay after an event that can be seen from outside the run."""

import random
from dataclasses import dataclass

# Each event, and the longest delay after it, in seconds. `plan/1` is the model's second turn in
# its investigation, and `hunt/1` that in an agent node.
MODEL_CALLS = dict.fromkeys(("plan/0", "plan/1", "plan/2", "hunt/0", "hunt/1", "hunt/2"), 0.6)
MODEL_CALLS |= {"a.txt/0": 0.6, "c.txt/0": 0.6}
GIT_CALLS = {"git clone": 0.4, "git commit": 0.1, "git push": 0.3, "git push done": 0.2}
WRITES = {"POST issues": 0.1, "POST pulls": 0.1}
EVENTS = MODEL_CALLS | GIT_CALLS | WRITES
OUTAGES = {
    "gitea": ("502", "502 after it has acted", "hangs up after it has acted"),
    "model": ("429", "503", "hangs up"),
}
CYCLE: tuple[str, ...] = (
    "kill",
    "gitea",
    "model",
    "prefect",
    "kill",
    "gitea",
    "kill",
    "restart",
    "gitea",
    "kill",
)
CYCLE += ("stall", "cancel")
"""Any twelve points in a row have this mix."""


@dataclass(frozen=True)
class Point:
    event: str
    delay: float = 0
    fault: str = "kill"
    """`kill` ends the run's process, and `restart` the Prefect server's. `stall` stops the process
    for a time, and `cancel` is Cancel in the UI. The rest name what is cut off, from its next
    request on."""
    how: str = ""
    seconds: float = 0
    """How long it is cut off, or stopped."""
    new_home: bool = False


def seeded(seed: int) -> Point:
    choose, fault = random.Random(seed), CYCLE[seed % len(CYCLE)]
    events = {"model": MODEL_CALLS, "gitea": GIT_CALLS | WRITES}.get(fault, EVENTS)
    event = choose.choice(list(events))
    delay = round(choose.uniform(0, events[event]), 3)
    if fault == "stall":
        return Point(event, delay, fault, seconds=round(choose.uniform(20, 30), 1))
    if fault in ("kill", "restart", "cancel"):
        return Point(event, delay, fault, new_home=fault == "kill" and seed % 3 == 0)
    how = choose.choice(OUTAGES.get(fault, ("",)))
    # With no delay, the call of the event is itself the first to fail.
    return Point(event, 0 if how else delay, fault, how, round(choose.uniform(2, 6), 1))
