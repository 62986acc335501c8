"""The figures that the manual promises, and the settings as the user gave them.

The judge takes no figure from the product, so a change there fails until the manual has it too.
"""

from handover.names import PREFIX

# docs/settings.md, "Spot": AWS gives two minutes, and budgets and the order of pods hold for 75 s.
SPOT_SECONDS, SPOT_PATIENCE_SECONDS = 120, 75
# docs/settings.md, "What happens when": a forced drain ends within another hour.
OVERTIME_SECONDS = 3600
# docs/apps.md, "The order of pods": all pods are stopped together this long before that end.
LAST_SECONDS = 45
CRITICAL_ORDER = 1000
# docs/traffic.md, "An outage": with no heartbeat, a drain is forced after 25 of its 30 minutes.
SILENT_SHARE = 25 / 30
# docs/losses.md, "What happens instead": a held drain ends this long before AWS ends its hook.
LAST_CALL_SECONDS = 1800
# docs/traffic.md, "A stopped refresh": this many abandoned launches in a row.
BAD_LAUNCHES = 3

# The marks by which an owner keeps a pod, or gives something up
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
LET_FINISH, KEEP_LAST = "node-handover/let-finish", "node-handover/keep-last"
SURGE = "node-handover/surge"
IGNORE_CHECKS, LOCAL_VOLUME = "node-handover/ignore-checks", "local-volume"

# docs/groups.md, "Settings for one group"
LONGEST_TIMEOUT_SECONDS = 169_200
POLICIES = {
    "on_launch_timeout": ("abandon", "continue"),
    "on_drain_timeout": ("hold", "terminate", "retain"),
}


class Terms:
    """What one group was promised. The manual says that shorter waits scale with the timeouts."""

    def __init__(self, settings, group):
        self._settings, self._group = settings, group

    @property
    def launch_timeout(self):
        return self._seconds("launch_timeout_seconds")

    @property
    def drain_timeout(self):
        return self._seconds("drain_timeout_seconds")

    @property
    def recovery_timeout(self):
        return self._seconds("recovery_timeout_seconds")

    @property
    def lets_in_at_timeout(self):
        return self._policy("on_launch_timeout") == "continue"

    @property
    def asks_to_retain(self):
        return self._policy("on_drain_timeout") == "retain"

    @property
    def accepts_losses(self):
        """Every loss but that of data."""
        return self._policy("on_drain_timeout") == "terminate"

    @property
    def replacement_wait(self):
        """A drain waits for a replacement for a third of its timeout."""
        return self.drain_timeout / 3

    @property
    def autoscaler_wait(self):
        """With no node to move to, a pod waits five minutes of the default 15."""
        return self.launch_timeout / 3

    @property
    def until_blocked(self):
        """A drain is blocked after ten minutes of the default hour."""
        return min(600, self.drain_timeout / 6)

    @property
    def withdrawal_wait(self):
        """An abandoned launch has five minutes for its budgets."""
        return min(300, self.launch_timeout)

    def _seconds(self, key):
        text = self._tag(key)
        is_valid = text.isdecimal() and 1 <= int(text) <= LONGEST_TIMEOUT_SECONDS
        return int(text) if is_valid else getattr(self._settings, key)

    def _policy(self, key):
        text = self._tag(key)
        return text if text in POLICIES[key] else getattr(self._settings, key)

    def _tag(self, key):
        for tag, text in self._group.tags.items():
            if tag.lower() in (PREFIX + key, PREFIX + key.replace("_", "-")):
                return text.strip().lower()
        return ""


def terms(world, instance_id):
    return Terms(world.settings, world.group_of(instance_id))
