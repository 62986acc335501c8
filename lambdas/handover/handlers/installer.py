"""Applies or removes the workers' RBAC. The only code that runs as cluster admin."""

import os
from typing import Any

import boto3

from handover import rbac
from handover.aws.api import BotoAws
from handover.errors import ClusterUnavailable
from handover.kube.api import Kube
from handover.kube.cluster import require
from handover.outside import connect
from handover.selftest import checks
from handover.settings import RBAC_NAME_VARIABLE, SELF_TEST


def on_request(event: dict[str, Any], context: object) -> dict[str, Any]:
    if event == SELF_TEST:  # a daily call keeps Lambda from reclaiming its network interface
        return checks.report([])
    session = boto3.Session()
    aws = BotoAws(session)
    if problem := checks.cluster_setup(aws, event["cluster"]):
        return checks.report([problem])
    kube = connect(session, aws, event["cluster"])
    try:
        # The name is not the caller's to choose: it is also the group that gets the rights.
        for manifest in rbac.manifests(os.environ[RBAC_NAME_VARIABLE], surge=event["surge"]):
            (_remove if event["remove"] else _apply)(kube, manifest)
    except ClusterUnavailable as error:
        return checks.report([checks.cluster_problem(error)])
    return checks.report([])


def _apply(kube: Kube, manifest: dict[str, Any]) -> None:
    # For RBAC objects, PUT creates as well as replaces.
    require(kube.request("PUT", _path(manifest), body=manifest), f"apply {manifest['kind']}")


def _remove(kube: Kube, manifest: dict[str, Any]) -> None:
    if (answer := kube.request("DELETE", _path(manifest))).status != 404:
        require(answer, f"delete {manifest['kind']}")


def _path(manifest: dict[str, Any]) -> str:
    return f"/apis/{rbac.API_VERSION}/{manifest['kind'].lower()}s/{manifest['metadata']['name']}"
