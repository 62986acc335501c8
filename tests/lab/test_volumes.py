"""The wait for volumes, against Kubernetes' own attach-detach controller."""

from handover import rbac
from handover.model.action import Outcome
from handover_lab.cluster import manifests
from handover_lab.install import install
from handover_lab.processes import until


async def test_a_hook_outlasts_the_detach_or_warns_that_it_cannot_see_it(lab):
    lab.image.detach_seconds = 6
    first, second = await lab.start_nodes(2)
    on_first, on_second = {"nodeName": first.name}, {"nodeName": second.name}
    await lab.run(
        *(made for name in ("data", "kept", "unseen") for made in manifests.disk(name)),
        manifests.pod("data", volumes=manifests.mounts("data"), **on_first),
        manifests.daemon_set("kept", volumes=manifests.mounts("kept"), **on_first),
        manifests.pod("unseen", volumes=manifests.mounts("unseen"), **on_second),
    )
    handover = await install(lab)
    await lab.serving("kept", 1)

    def attached():
        attachments = lab.attacher.attachments.all()
        return {attachment["spec"]["source"]["persistentVolumeName"] for attachment in attachments}

    async def drained(machine):
        lab.terminate(machine, shrink=True)
        await until(
            lambda: any(a.outcome for a in handover.actions(machine.instance_id)), "the end"
        )
        (action,) = handover.actions(machine.instance_id)
        assert action.outcome is Outcome.DRAINED
        return action

    action = await drained(first)
    assert attached() == {"kept", "unseen"}
    assert any(entry.text.startswith("waiting for volume") for entry in action.timeline)
    assert not [warning for warning in action.warnings if "volume" in warning.lower()]

    role, _ = rbac.manifests()
    older = [rule for rule in role["rules"] if "volumeattachments" not in rule["resources"]]
    await lab.admin.patch("clusterroles", rbac.DEFAULT_NAME, {"rules": older})
    action = await drained(second)
    assert any("does not allow get volumeattachments" in warning for warning in action.warnings)
