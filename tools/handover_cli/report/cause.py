"""Why a refresh stands or ended as it did, in one sentence. Auto Scaling often gives no reason."""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING

from handover.model.refreshes import Ground, RefreshRecord
from handover.outside import Outside

if TYPE_CHECKING:
    from types_boto3_autoscaling.type_defs import InstanceRefreshTypeDef

MOST_REFRESHES = 10
UNEXPLAINED = "it was cancelled, and Handover has no record of stopping it"


def of(
    refresh: InstanceRefreshTypeDef, record: RefreshRecord | None, why: str | None = None
) -> str | None:
    """`why` is given by a command that has stopped the refresh itself."""
    status, of_aws = refresh["Status"], refresh.get("StatusReason")
    if record and record.stop and not why and status != "Successful":
        why = f"Handover stopped it: {record.stop.why}"
    why = why or refresh.get("RollbackDetails", {}).get("RollbackReason")
    if why and status == "RollbackFailed":
        return f"{why.removesuffix('.')}. The rollback failed: {of_aws or 'AWS gives no reason'}"
    # One abandoned launch among good ones is no cause of anything.
    objections = record.objections if record else ()
    found = next((o.why for o in objections if o.ground is not Ground.ABANDONED_LAUNCH), None)
    unexplained = UNEXPLAINED if "Cancel" in status else None
    return why or (found and f"Handover objected: {found}") or of_aws or unexplained


def blames_image(record: RefreshRecord | None) -> bool:
    return bool(record and (record.blame or (record.stop and record.stop.ground.blames_image)))


def failed_templates(services: Outside, record: RefreshRecord | None) -> set[str]:
    """The template versions that this refresh has found bad."""
    if not (record and blames_image(record)):
        return set()
    abandoned = filter(None, map(services.state.latest, record.abandoned))
    return {*record.passed, *(action.template for action in abandoned)}


def failed_before(services: Outside, group: str, refresh_id: str) -> set[str]:
    """The template versions that earlier refreshes found bad, and none has rolled out since."""
    listed = services.autoscaling.latest_refreshes(group, MOST_REFRESHES)
    failed: set[str] = set()
    for each in takewhile(lambda each: each["InstanceRefreshId"] != refresh_id, reversed(listed)):
        record = services.state.refresh(group, each["InstanceRefreshId"])
        if record and each["Status"] == "Successful":
            failed -= set(record.passed)
        failed |= failed_templates(services, record)
    return failed
