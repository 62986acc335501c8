"""Every duration that follows from a setting, named once for what it means.

They scale with the settings, so that a lab with short timeouts behaves as a real cluster does.
Each docstring ends with the value under the default settings.
"""

from handover.settings import LONGEST_PAUSE_SECONDS, Settings

HEALTH_CHECK_SECONDS = 180
BLOCKED_SECONDS = 600
SETTLING_POLLS = 12
LAUNCH_START_POLLS = 6
OUTAGE_POLLS = 6
NODE_SCAN_POLLS = 3


# From the launch timeout.


def for_autoscaler(settings: Settings) -> float:
    """For an autoscaler to notice Pending pods and bring a node: five minutes."""
    return settings.launch_timeout_seconds / 3


def for_health_check(settings: Settings) -> float:
    """For a load balancer to find a new target healthy: three minutes."""
    return min(HEALTH_CHECK_SECONDS, settings.launch_timeout_seconds / 3)


def for_new_node_to_start_pods(settings: Settings) -> float:
    """A pod or a target that has not come up by then is not merely slow: five minutes."""
    return settings.launch_timeout_seconds / 3


def for_unlikely_mend(settings: Settings) -> float:
    """How long a launch waits for trouble that is not its own, and may not pass: a minute."""
    return settings.launch_timeout_seconds / 15


# From the drain timeout.


def for_replacement(settings: Settings) -> float:
    """How long a drain waits for a node or a pod that may never come: 20 minutes."""
    return settings.drain_timeout_seconds / 3


def until_drain_alarm(settings: Settings) -> float:
    """A drain that is blocked after this long raises its alarm: 30 minutes."""
    return settings.drain_timeout_seconds / 2


def until_blocked(settings: Settings) -> float:
    """A wait in which nothing has moved for this long counts as blocked: ten minutes."""
    return min(BLOCKED_SECONDS, settings.drain_timeout_seconds / 4)


# From the recovery timeout.


def until_pod_is_broken(settings: Settings) -> float:
    """A pod that has failed for this long shows a fault of its workload's own: five minutes."""
    return settings.recovery_timeout_seconds / 2


def until_checks_are_down(settings: Settings) -> float:
    """A shorter gap between checks is a lost message, which the sweep makes up for: 150 s."""
    return settings.recovery_timeout_seconds / 4


def for_trial(settings: Settings) -> float:
    """For a pod that crashes on new nodes to show how it does on an old one: three minutes."""
    return 0.3 * min(settings.recovery_timeout_seconds, for_replacement(settings))


# From the poll interval.


def for_controller(settings: Settings) -> float:
    """For a controller to make a pod or register a node, and for the scheduler: a minute."""
    return SETTLING_POLLS * settings.poll_seconds


def between_forced_drains(settings: Settings) -> float:
    """For the pods of one forced drain to start elsewhere before the next begins: a minute."""
    return SETTLING_POLLS * settings.poll_seconds


def for_launch_to_begin(settings: Settings) -> float:
    """For Auto Scaling to start the instance that a group is short of: 30 s."""
    return LAUNCH_START_POLLS * settings.poll_seconds


def until_cluster_is_down(settings: Settings) -> float:
    """A forced drain goes on without the cluster once it has not answered for this long: 30 s."""
    return OUTAGE_POLLS * settings.poll_seconds


def until_aws_is_down(settings: Settings) -> float:
    """A late drain evicts without AWS once that has not answered for this long: 30 s."""
    return OUTAGE_POLLS * settings.poll_seconds


def longest_backoff(poll_seconds: float) -> float:
    """The longest pause of a wait that could end at any moment: 30 s."""
    return 6 * poll_seconds


def longest_pause_of_hold(settings: Settings) -> float:
    """The longest pause of a drain that people have been told of, and that may last days: 75 s."""
    return 15 * settings.poll_seconds


def outage_per_attempt(settings: Settings) -> float:
    """How long an outage is taken to have lasted for each time that a message came back: 25 s."""
    return 5 * settings.poll_seconds


def between_looks_for_controller(poll_seconds: float) -> float:
    """Between readings of a target group that its controller has yet to change: 15 s."""
    return 3 * poll_seconds


def between_recovery_checks(settings: Settings) -> int:
    """Between two counts of the pods and targets that are not back yet: 10 s."""
    return min(2 * settings.poll_seconds, LONGEST_PAUSE_SECONDS)


def between_node_scans(settings: Settings) -> float:
    """A launch waits for its Node anyway, so it lists all Nodes only this often: 15 s."""
    return NODE_SCAN_POLLS * settings.poll_seconds


def reuse_of_recoveries(settings: Settings) -> float:
    """How long a process keeps the stored recoveries that it has read: 2.5 s."""
    return settings.poll_seconds / 2


def reuse_of_large_lists(settings: Settings) -> float:
    """How long recovery checks share a list of Nodes, or of a large workload's pods: 15 s."""
    return 3 * settings.poll_seconds


def reuse_of_peers(settings: Settings) -> float:
    """How long a group's launches share a sample of its other nodes: 30 s."""
    return 6 * settings.poll_seconds
