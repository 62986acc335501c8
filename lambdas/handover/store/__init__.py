"""What Handover keeps in its table. An item of a newer format is left alone, and read as absent.

Its partition and sort keys are:

    instance id, sequence number   one action, kept for 14 days
    open, instance id and number   a marker for each open action
    leaving, instance id           a position in the drain queue, until 5 minutes after its action
    recovery, instance id          what a departure took that is not back, in zlib and base64
    count/REFRESH, workload        the most Ready pods that the refresh has found it with
    short/REFRESH, workload        why it was last short of them
    budget/NAMESPACE/NAME          the pods under it that are leaving their traffic
    held/GROUP, instance id        a launch that has passed its checks and waits for a recovery
    shared, reservations           the node that is being forced out
    roster, group                  a discovered group, while it has a hook under our names
    refresh/GROUP, refresh id      the record of that refresh
    stopped/GROUP, refresh id      why a release up to 0.3.0 stopped it
    waived/GROUP, refresh or instance id   the checks that a command has waived for it
    retention, group               a group whose lifecycle policy is to be switched back
    released, instance id          when an operator ended its hook
    following, group               which of its refreshes have had their end announced
    news, event and instance or refresh id   a notification that is yet to be sent
    shared, told                   the notifications that have been sent
    shared, maintenance            the last instance replaced ahead of a scheduled event
    node/NAME                      the instance that left under that name
    cache/...                      readings, token buckets and pending registrations; safe to lose

Prefer a new optional field to a new format, and store no new value of an enum, since an earlier
release could not read it. After a rollback, a drain starts again in an item beside the newer one.
To change the format, raise `FORMAT` in `aws/table.py` and add a sample to
`tests/simulation/stored/`.
"""

from handover.store.actions import Actions
from handover.store.disruptions import Disruptions
from handover.store.drain_queue import DrainQueue
from handover.store.outbox import Outbox
from handover.store.recoveries import Recoveries
from handover.store.refreshes import Refreshes
from handover.store.waivers import Waivers


class State(Actions, Disruptions, DrainQueue, Outbox, Recoveries, Refreshes, Waivers):
    pass
