"""Rebuilds the event that EventBridge sent for an instance, for replaying it later."""

from typing import Any

from handover.errors import HandoverError
from handover.model.action import Transition
from handover.model.groups import HOOKS, WAIT_STATES
from handover.model.notice import AWS_TRANSITIONS, DETAIL_TYPES, SPOT_WARNING, Notice
from handover_cli import output
from handover_cli.connection import Connection, whereabouts


def latest(connection: Connection, node_or_instance: str) -> dict[str, Any]:
    services, instance_id = connection.services(), connection.instance_id(node_or_instance)
    action, member = services.state.latest(instance_id), connection.autoscaling.member(instance_id)
    # A hook whose event was lost is waiting with no action.
    waiting = [t for t in HOOKS if member and member.state in WAIT_STATES[t]]
    if member and waiting and not (action and action.is_open):
        notice = Notice(waiting[0], instance_id, member.group, HOOKS[waiting[0]])
        raised_at = services.clock()
    elif action:
        notice, raised_at = Notice.of(action), action.hook.raised_at or action.started_at
    else:
        raise HandoverError(
            f"No hook is waiting for {instance_id}, and Handover has no record of one: "
            "it keeps them for 14 days."
        )
    place = whereabouts(services)
    envelope = {
        "account": place["account"],
        "region": place["region"],
        "time": output.moment(raised_at),
    }
    return {"version": "0", **envelope, **_content(notice)}


def _content(notice: Notice) -> dict[str, Any]:
    if notice.transition is Transition.INTERRUPT:
        detail = {"instance-id": notice.instance_id}
        return {"source": "aws.ec2", "detail-type": SPOT_WARNING, "detail": detail}
    return {
        "source": "aws.autoscaling",
        "detail-type": DETAIL_TYPES[notice.transition],
        "detail": {
            "AutoScalingGroupName": notice.group,
            "EC2InstanceId": notice.instance_id,
            "LifecycleHookName": notice.hook,
            "LifecycleTransition": AWS_TRANSITIONS[notice.transition],
            **({"LifecycleActionToken": notice.token} if notice.token else {}),
        },
    }
