"""Rehearses a node's whole departure with the real driver, for `plan`."""

from dataclasses import dataclass, field

from handover import observe
from handover.decide.departure import cut_off
from handover.decide.effects import BeginCutOff, Evict, remember
from handover.decide.verdicts import Again, Disposition, Finish, Next, Wait, do
from handover.engine.driver import Driver
from handover.engine.rehearse import Recorder, Rehearsal
from handover.model.action import Action, Phase
from handover.model.objects import Pod
from handover.outside import Outside

MOST_STEPS = 20


@dataclass
class WholeDeparture(Recorder):
    holds: list[str] = field(default_factory=list)  # what it would wait for before it can drain


def whole_departure(outside: Outside, action: Action) -> WholeDeparture:
    """Takes step after step, and between them lets whatever was awaited come."""
    recorder = WholeDeparture(step := Rehearsal(outside, action))
    for _ in range(MOST_STEPS):
        verdict = Driver(step, recorder).run()
        if isinstance(verdict, Finish) or step.action.phase is Phase.VOLUMES:
            break
        if verdict.error:
            raise verdict.error
        _skip_the_wait(recorder, verdict)
    return recorder


def _skip_the_wait(recorder: WholeDeparture, wait: Wait) -> None:
    step, action = recorder.step, recorder.step.action
    driver = Driver(step, recorder)
    awaited = {
        verdict.pod.uid: verdict
        for verdict in recorder.step.verdicts
        if verdict.disposition in (Disposition.HELD, Disposition.FINISHING)
    }
    for pod in (
        verdict.pod for verdict in awaited.values() if verdict.disposition is Disposition.HELD
    ):
        # Its budget is the next thing that it would meet.
        is_untried = pod.uid not in {*recorder.refusals, *step.assumed_pods}
        if is_untried and (refusal := step.outside.cluster.evict(pod, dry_run=True)):
            recorder.refusals[pod.uid] = refusal
        _note_cut_off(recorder, pod)
    for pod in (
        *(verdict.pod for verdict in awaited.values()),
        *(pod for pod in step.pods if pod.is_deleting),
    ):
        step.assume(pod)
    if action.phase is Phase.DRAIN:
        drained = tuple(departure.but(drained=True) for departure in action.drain.deregistrations)
        driver.perform((remember(deregistrations=drained),))
        return
    recorder.holds.append(wait.reason)
    if action.phase is Phase.DEREGISTER:
        step.skips_target_waits = True
    else:
        driver.apply(do(then=Next()))


def _note_cut_off(recorder: WholeDeparture, pod: Pod) -> None:
    """A pod that is held still has its traffic to leave, once its turn has come."""
    step, eviction = recorder.step, do(Evict(pod), then=Again())
    traffic = observe.cut_off.traffic(step, cut_off.would_stop(eviction, step.timing))
    effects = cut_off.before_evictions(eviction, traffic, step.settings).effects
    recorder.writes += [(step.action.phase, e) for e in effects if isinstance(e, BeginCutOff)]
