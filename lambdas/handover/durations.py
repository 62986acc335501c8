"""Every duration that follows from a setting, named once for what it means.

They scale with the settings, so that a lab with short timeouts behaves as a real cluster does.
Each comment ends with the value under the default settings.
"""

# However long a wait is expected to be, a step looks again this often.
LONGEST_PAUSE_SECONDS = 100


class Durations:
    def __init__(self, *, launch: int, drain: int, recovery: int, poll: int) -> None:
        # For an autoscaler to notice Pending pods and bring a node: five minutes.
        self.for_autoscaler = launch / 3
        # For a load balancer to find a new target healthy: three minutes.
        self.for_health_check = min(180, launch / 3)
        # A pod or a target that has not come up by then is not merely slow: five minutes.
        self.for_first_pods = launch / 3
        # A launch waits this long for trouble that is not its own, and may not pass: a minute.
        self.for_unlikely_mend = launch / 15

        # A drain waits this long for a node or a pod that may never come: 20 minutes.
        self.for_replacement = drain / 3
        # A drain that is blocked after this long raises its alarm: 30 minutes.
        self.until_drain_alarm = drain / 2
        # A wait in which nothing has moved for this long counts as blocked: ten minutes.
        self.until_blocked = min(600, drain / 4)

        # A pod that has failed for this long shows a fault of its workload's own: five minutes.
        self.until_pod_is_broken = recovery / 2
        # A shorter gap between checks is a lost message, which the sweep makes up for: 150 s.
        self.until_checks_are_down = recovery / 4
        # For a pod that crashes on new nodes to show how it does on an old one: three minutes.
        self.for_trial = 0.3 * min(recovery, self.for_replacement)

        # For a controller to make a pod or register a node, and for the scheduler: a minute.
        self.for_controller = 12 * poll
        # For Auto Scaling to start the instance that a group is short of: 30 s.
        self.for_launch_to_begin = 6 * poll
        # A late drain goes on without AWS or the cluster once that has been down this long: 30 s.
        self.until_outage = 6 * poll
        # A step or a check that is this late has lost its message or its worker: 10 s.
        self.until_lost = 2 * poll
        # The longest pause of a wait that could end at any moment: 30 s.
        self.longest_backoff = 6 * poll
        # The longest pause of a drain that people have been told of, and that may last days: 75 s.
        self.longest_pause_of_hold = 15 * poll
        # An outage is taken to have lasted this long for each time that a message came back: 25 s.
        self.outage_per_attempt = 5 * poll
        # Between readings of a target group that its controller has yet to change: 15 s.
        self.between_target_looks = 3 * poll
        # Between two counts of the pods and targets that are not back yet: 10 s.
        self.between_checks = min(2 * poll, LONGEST_PAUSE_SECONDS)
        # A process keeps what each step reads, such as the recoveries, for this long: 2.5 s.
        self.brief_reuse = poll / 2
        # A list of Nodes, or of a large workload's pods, is shared for this long: 15 s.
        self.reuse_of_lists = 3 * poll
        # A group's launches share a sample of its other nodes for this long: 30 s.
        self.reuse_of_peers = 6 * poll
        self.poll = poll

    def backoff(self, stuck_for: float) -> float:
        """A wait pauses for a tenth of the time that it has been stuck."""
        is_hold = stuck_for >= self.until_drain_alarm
        longest = self.longest_pause_of_hold if is_hold else self.longest_backoff
        return min(max(self.poll, stuck_for * 0.1), longest)
