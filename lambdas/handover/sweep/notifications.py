"""Tells people what the workers have posted. Only the sweep does, so no hook waits for SNS.

If the topic cannot be reached, the news is kept for a day and the sweep counts as failing. The
self-test cannot check an encrypted topic's key without publishing.
"""

from handover.aws import topic
from handover.decide import digest
from handover.outside import Outside


def send(outside: Outside) -> None:
    settings, state, now = outside.settings, outside.state, outside.clock()
    if not outside.topic or not (unsent := state.unsent()):
        return
    sent_at = digest.remembered(state.last_sent(), now)
    if digest.is_too_soon(sent_at, now):
        return
    fresh = {key: alike for key, alike in digest.by_matter(unsent).items() if key not in sent_at}
    if fresh:
        notifications = [item for alike in fresh.values() for item in alike]
        attributes = {
            "cluster": [settings.cluster_name],
            "event": [item.kind for item in notifications],
            "group": [item.group for item in notifications],
        }
        message = digest.message(list(fresh.values()), settings.cluster_name)
        topic.publish(outside.aws, outside.topic, message, attributes)
        state.note_sent(sent_at | dict.fromkeys(fresh, now))
    state.discard(unsent)
