"""The table, and the parties that go by it, interleaved at each request to a model of Prefect."""

import random
from itertools import count

import pytest

from prefect_gitea.lifecycle import FINAL, MOST_FAILED_STARTS, Event, Phase, Record, replay

ENDED = (Event.STOP, Event.COMPLETE, Event.FAIL, Event.GIVE_UP, Event.CRASH)


def after(names):
    return replay(Record(str(n), Event[name]) for n, name in enumerate(names.split()))


@pytest.mark.parametrize(
    ("history", "phase", "correction"),
    [
        ("RUN CANCEL CRASH", Phase.CANCELLED, Event.STOP),
        ("RUN CANCEL CRASH REQUEUE SUBMIT RUN", Phase.CANCELLED, Event.STOP),
        ("SUBMIT CANCEL", Phase.CANCELLED, Event.STOP),
        ("RUN CRASH STOP GIVE_UP", Phase.CANCELLED, Event.STOP),
        ("RUN COMPLETE REQUEUE", Phase.COMPLETED, Event.COMPLETE),
        ("RUN COMPLETE CANCEL", Phase.COMPLETED, Event.COMPLETE),
        ("RUN CRASH GIVE_UP", Phase.FAILED, None),
        ("RUN CANCEL STOP ASK", Phase.QUEUED, None),
    ],
)
def test_an_end_holds_until_a_person_asks_again(history, phase, correction):
    assert (after(history).phase, after(history).correction()) == (phase, correction)


def test_a_process_keeps_the_run_through_a_pause_and_no_longer():
    assert after("RUN PAUSE RUN").lets_work("0")
    for history in ("RUN CANCEL", "RUN CRASH", "RUN RUN", "RUN SUSPEND REQUEUE RUN"):
        assert not after(history).lets_work("0")


def test_a_death_counts_only_while_the_dead_process_has_the_run():
    assert after("RUN").correction(dead="0") is Event.CRASH
    assert after("RUN CRASH REQUEUE RUN").correction(dead="0") is None


def test_a_failed_start_uses_up_no_resume_but_is_not_tried_for_ever():
    failing = "REQUEUE SUBMIT CRASH "
    assert after("RUN CRASH " + failing * 3).recovery(resumes=1) is Event.REQUEUE
    assert after("RUN CRASH REQUEUE RUN CRASH").recovery(resumes=1) is Event.GIVE_UP
    assert after("RUN CRASH REQUEUE RUN CRASH ASK RUN CRASH").recovery(resumes=1) is Event.REQUEUE
    assert after(failing * MOST_FAILED_STARTS).recovery(resumes=1) is Event.GIVE_UP


class World:
    """Each party is a generator that yields between its requests, so another may come first."""

    def __init__(self, seed):
        self.choose, self.ids = random.Random(seed), map(str, count())
        self.history = [Record(next(self.ids), Event.ASK)]
        self.parties, self.dead, self.admitted = [self.supervisor(), self.worker()], set(), []
        self.parties += [self.person()] * (seed % 3 > 0)
        self.stormy = True
        self.status = replay(self.history)

    def write(self, event, force=False):
        """Prefect's own rules."""
        shown = self.history[-1].event
        refused = (
            (shown is Event.CANCEL and event is not Event.STOP)
            or (shown in ENDED and event in (Event.CANCEL, Event.CRASH))
            or (event is Event.SUBMIT and shown in (event, Event.RUN, Event.STOP, Event.COMPLETE))
        )
        if force or not refused:
            self.history.append(Record(next(self.ids), event))
            self.status = self.status.after(self.history[-1])
            return self.history[-1].id
        return None

    def settle(self, dead=None):
        while event := (status := self.status).correction(dead):
            yield
            self.write(event, event is not Event.STOP and status.latest.event is Event.CANCEL)
            yield

    def happens(self, chance):
        return self.stormy and self.choose.random() < chance

    def person(self):
        yield from range(self.choose.randrange(15))
        if self.write(Event.CANCEL, force=self.happens(0.5)):
            yield
        if self.status.phase not in (*FINAL, Phase.CANCELLING):
            yield
            self.write(Event.STOP)

    def worker(self):
        while True:
            queued = self.history[-1].event in (Event.ASK, Event.REQUEUE)
            yield
            if queued and self.write(Event.SUBMIT):
                self.parties.append(self.process())

    def process(self):
        if self.happens(0.2):
            self.write(Event.CRASH)
            return
        if not (me := self.write(Event.RUN)):
            return
        try:
            for _ in range(3):
                yield from range(20 if self.happens(0.2) else 1)  # a stall
                if self.happens(0.15):
                    self.write(Event.CRASH, force=self.happens(0.5))  # The engine forces it.
                    return
                if not self.status.lets_work(me):
                    yield from self.settle(dead=me)
                    return
                self.admitted.append((me, len(self.history)))
            yield
            self.write(Event.COMPLETE)
        finally:
            self.dead.add(me)

    def supervisor(self):
        while True:
            owner = self.status.owner
            lapsed = owner in self.dead or self.happens(0.1)
            yield
            yield from self.settle(owner if lapsed else None)
            if event := self.status.recovery(resumes=2):
                yield
                self.write(event)

    def run(self):
        for step in range(400):
            self.stormy, party = step < 100, self.choose.choice(self.parties)
            if next(party, "ended") == "ended":
                self.parties.remove(party)


def test_no_interleaving_revives_an_ended_run_or_lets_two_processes_work():
    ends = set()
    for seed in range(400):
        (world := World(seed)).run()
        history, events = world.history, [record.event for record in world.history]
        first_end = min(n for n, e in enumerate(events) if e in ENDED[:4] or e is Event.CANCEL)
        completed = events[first_end] is Event.COMPLETE
        expected = {Event.COMPLETE: Phase.COMPLETED, Event.GIVE_UP: Phase.FAILED}

        assert world.status.phase is expected.get(events[first_end], Phase.CANCELLED), seed
        assert events[-1] in ENDED[:4] and (not completed or world.admitted), seed
        for process, length in world.admitted:
            assert length <= first_end and history[length - 1].id == process, seed
        ends.add(world.status.phase)
    assert ends == set(FINAL)
