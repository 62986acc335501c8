"""Promise 11: Handover's own trouble is never charged to a node or a pod.

Each check yields the ways in which it is broken.
"""

from collections import Counter

from tests.simulation.manual import LAST_CALL_SECONDS, terms
from tests.simulation.outages import CLUSTER, QUEUES, TABLE
from tests.simulation.queues import VISIBILITY_SECONDS

# After an outage, this is time enough for a message to be delivered again, and for its step.
RESUMING_SECONDS = 180
# Each waiting instance gets this share, and the sweep gets one more.
MOST_MESSAGES = 4
MOST_CALLS_A_MINUTE = {"autoscaling": 15, "elbv2": 60, TABLE: 120, CLUSTER: 240}
MOST_OTHER_CALLS_A_MINUTE = 30
WINDOW_SECONDS = 300


class Trouble:
    def __init__(self, world, outages, endings):
        self.world, self._outages, self._endings = world, outages, endings
        # This holds, by hook token, when an eviction was first tried on the node.
        self._asked_at = {}
        self._calls, self._counted_since, self._waiting = Counter(), world.now, set()

    def note_call(self, service):
        self._calls[service] += 1

    def note_eviction(self, instance_id):
        if hook := self._open_hook(instance_id):
            self._asked_at.setdefault(hook.token, self.world.now)

    def cannot_weigh(self, instance_id):
        """A launch has reached its timeout, and an outage keeps Handover from judging it."""
        hook = self._open_hook(instance_id)
        if not hook or self.world.member(instance_id).state != "Pending:Wait":
            return False
        due_at = hook.started_at + terms(self.world, instance_id).launch_timeout
        return self.world.now >= due_at and self._outages.lately(self.world.tick_seconds + 1)

    def explains_timeout(self, hook):
        """Auto Scaling took no heartbeat from when one was due until the hook ran out."""
        silence = hook.hook.heartbeat / 2
        since, until = hook.ended_at - silence, hook.ended_at
        # SQS brings a failed message back only after its visibility timeout.
        down = self._outages.seconds(since, "autoscaling", until=until)
        return down >= silence - VISIBILITY_SECONDS

    def of_forcing(self, instance_id, what):
        """A budget is overridden only once Handover has had its whole timeout to act in."""
        world, hook = self.world, self._open_hook(instance_id)
        if not hook or not self._outages.seconds(hook.started_at) or self._is_hard(instance_id):
            return
        if world.member(instance_id).state == "Pending:Wait":
            return
        age, timeout = world.now - hook.started_at, terms(world, instance_id).drain_timeout
        lost = self._outages.seconds_met(hook.started_at, TABLE, CLUSTER)
        # A short outage can pass between two steps, but Handover has to notice a longer one.
        lost = max(
            lost, self._outages.seconds(hook.started_at, TABLE, CLUSTER) - VISIBILITY_SECONDS
        )
        # Any other outage counts for as long as it kept Handover from trying to evict.
        asked_at = self._asked_at.get(hook.token, world.now)
        lost = max(lost, self._outages.seconds_met(hook.started_at, until=asked_at))
        is_last_call = age >= hook.hook.global_timeout - LAST_CALL_SECONDS
        unnoticed = world.settings.poll_seconds + world.tick_seconds
        if lost and age - lost < timeout - unnoticed and not is_last_call:
            yield f"{what} after {age:.0f} s, of which {lost:.0f} s were lost to an outage"

    def of_hard_end(self, instance_id, since):
        """Its hook has ended, or Spot has reclaimed it. Its pods were told to stop before."""
        world, outages, remains = self.world, self._outages, self._endings.last_seen(instance_id)
        is_left_alone = world.promises.exemptions.is_left_alone(instance_id)
        if is_left_alone or not (remains.unwarned and outages.seconds(since)):
            return
        is_spot = world.ec2.instances[instance_id].marked_at is not None
        # A warning that EC2 does not confirm is only a hint, and SQS redelivers too late for it.
        vital = (TABLE, CLUSTER, "ec2", QUEUES) if is_spot else (TABLE, CLUSTER)
        died_before = remains.at < world.now - world.tick_seconds
        # A message is only a hint, and Auto Scaling was down whenever it could have confirmed it.
        is_unconfirmed = outages.seconds(since, "autoscaling") >= world.now - since
        if not (died_before or is_unconfirmed or outages.lately(RESUMING_SECONDS, *vital)):
            yield f"{instance_id} went in an outage with {len(remains.unwarned)} pods not stopped"

    def of_load(self):
        world = self.world
        if not world.down:
            self._calls, self._counted_since, self._waiting = Counter(), world.now, set()
            return
        # An action that cannot be closed goes on after its hook, so none leaves this count.
        self._waiting |= {m.id for g in world.groups for m in g.members.values() if self._waits(m)}
        if (seconds := world.now - self._counted_since) < WINDOW_SECONDS:
            return
        self._waiting |= {action.instance_id for action in world.actions() if action.is_open}
        shares, calls = len(self._waiting) + 1, self._calls
        self._calls, self._counted_since = Counter(), world.now
        among = f"for {len(self._waiting)} waiting instances"
        if (messages := len(world.queues.messages)) > MOST_MESSAGES * shares:
            yield f"an outage left {messages} messages {among}"
        for service, count in calls.items():
            rate = count * 60 / seconds
            if rate > MOST_CALLS_A_MINUTE.get(service, MOST_OTHER_CALLS_A_MINUTE) * shares:
                yield f"an outage caused {rate:.0f} calls a minute to {service} {among}"

    def _waits(self, member):
        is_marked = self.world.ec2.instances[member.id].marked_at is not None
        return is_marked or member.state != "InService"

    def _open_hook(self, instance_id):
        member = self.world.member(instance_id)
        return next((hook for hook in member.actions if not hook.result), None) if member else None

    def _is_hard(self, instance_id):
        """More time would not help, or there is none to be had."""
        world = self.world
        return (
            world.promises.exemptions.is_left_alone(instance_id)
            or world.promises.deadlines.is_released(instance_id)
            or world.promises.deadlines.has_nowhere_to_go(instance_id)
            or world.ec2.instances[instance_id].marked_at is not None
            or not world.ec2.is_running(instance_id)
        )
