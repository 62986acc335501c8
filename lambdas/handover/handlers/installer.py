"""Applies or removes the workers' RBAC. The only code that runs as cluster admin."""

import json
import os
from pathlib import Path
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
    if problems := checks.cluster_setup(aws, event["cluster"]):
        return checks.report(problems)
    kube = connect(session, aws, event["cluster"])
    # The name is not the caller's to choose: it is also the group that gets the rights.
    name = os.environ[RBAC_NAME_VARIABLE]
    policy = Path(rbac.__file__).with_name(rbac.POLICY_FILE).read_text()
    manifests = json.loads(policy.replace(rbac.NAME_IN_POLICY_FILE, name))
    manifests += rbac.manifests(name, surge=event["surge"])
    try:
        # The policy comes first and goes last, so that the rights are never without it.
        for manifest in reversed(manifests) if event["remove"] else manifests:
            (_remove if event["remove"] else _apply)(kube, manifest)
    except ClusterUnavailable as error:
        return checks.report([checks.cluster_problem(error)])
    return checks.report([])


def _apply(kube: Kube, manifest: dict[str, Any]) -> None:
    path, what = _path(manifest), f"apply {manifest['kind']}"
    if (found := kube.request("GET", path)).status == 404:
        require(kube.request("POST", path.rpartition("/")[0], body=manifest), what)
    else:
        version = require(found, what)["metadata"]["resourceVersion"]
        manifest["metadata"]["resourceVersion"] = version
        require(kube.request("PUT", path, body=manifest), what)


def _remove(kube: Kube, manifest: dict[str, Any]) -> None:
    if (answer := kube.request("DELETE", _path(manifest))).status != 404:
        require(answer, f"delete {manifest['kind']}")


def _path(manifest: dict[str, Any]) -> str:
    resource = f"{manifest['kind'].lower()}s".replace("policys", "policies")
    return f"/apis/{manifest['apiVersion']}/{resource}/{manifest['metadata']['name']}"
