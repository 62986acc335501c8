"""Checks of the data that is stored on the nodes themselves."""

from collections.abc import Iterator

from handover.model.objects import HOSTNAME_LABEL
from handover_cli.doctor.findings import Finding, Severity
from handover_cli.doctor.survey import Survey


def local_volumes(survey: Survey) -> Iterator[Finding]:
    users = {
        (pod.namespace, claim): (app, pod)
        for app in survey.apps
        for pod in app.pods
        for claim in pod.claims
    }
    # Trying every volume on every node would be slow, so go by the names that a volume mentions.
    leaving = {
        alias: node
        for node in map(survey.nodes.__getitem__, survey.group_of)
        for alias in (node.name, node.labels.get(HOSTNAME_LABEL), node.instance_id)
    }
    for volume in survey.volumes:
        if not volume.claim_name or volume.phase != "Bound":
            continue
        rules = (r for t in volume.node_terms for r in (*t.match_expressions, *t.match_fields))
        mentioned = [value for rule in rules for value in rule.values]
        subject = f"PersistentVolumeClaim {volume.claim_namespace}/{volume.claim_name}"
        if user := users.get((volume.claim_namespace, volume.claim_name)):
            app, pod = user
            scratch = {
                f"{pod.name}-{pod_volume.name}"
                for pod_volume in pod.spec.volumes
                if pod_volume.ephemeral
            }
            if pod.stays_with_node or volume.claim_name in scratch:
                continue  # its data is meant to end with the pod or the node
            subject, mentioned = str(app), [*mentioned, pod.spec.node_name]
        nodes = (leaving[name] for name in mentioned if name in leaving)
        if node := next(filter(volume.is_stored_on, nodes), None):
            yield Finding(
                "local-volume",
                Severity.LOSES_DATA,
                subject,
                f"PersistentVolume {volume} is stored on node {node}, and is destroyed with it.",
                "Move the data to a network volume. If the program rebuilds a lost member, waive "
                "this check and replace one node at a time, deleting each old claim.",
            )


CHECKS = (local_volumes,)
