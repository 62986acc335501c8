import asyncio

from handover.names import SURGE_ANNOTATION
from handover_lab import scenarios
from handover_lab.aws.elb import Group
from handover_lab.aws.groups import AutoScalingGroup
from handover_lab.cluster import manifests
from handover_lab.install import install
from handover_lab.processes import until
from tests.commands import handover

BEFORE_DEPLOY = ("doctor", "--cluster", "shop", "--group", "workers")


def with_container(name, **fields):
    made = manifests.deployment(name, 2)
    made["spec"]["template"]["spec"]["containers"][0] |= fields
    return made


async def test_a_sound_cluster_has_no_findings_until_the_self_test_fails(lab):
    await lab.start_nodes(2)
    await asyncio.gather(scenarios.attached_web(lab, 4), scenarios.local_ingress(lab))
    lab.account.apis["autoscaling"].launches_first_by_default = True
    await install(lab)

    sound = await handover(lab, "doctor", "--json")
    assert (sound.code, sound.json) == (0, [])

    await lab.admin.delete("clusterrolebindings", "node-handover")
    broken = await handover(lab, "doctor")
    assert broken.code == 1
    assert "RBAC: the cluster does not allow" in broken.out


async def test_every_kind_of_trouble_is_found_before_the_first_deploy(lab):
    await lab.start_nodes(2)
    next(iter(lab.group.members.values())).protected = True
    for name, tags in (("forgotten", {}), ("managed", {"eks:nodegroup-name": "x"})):
        lab.autoscaling.add(AutoScalingGroup(name, tags=lab.group.tags | tags))
    system = manifests.deployment("addon", 2, namespace="kube-system")
    await lab.run(
        system,
        manifests.deployment("lonely", 1, annotations={SURGE_ANNOTATION: "false"}),
        manifests.deployment("abrupt", 2, pre_stop=0),
        manifests.deployment("direct", 2),
        manifests.deployment("frozen", 2, annotations={SURGE_ANNOTATION: "false"}),
        manifests.deployment("patient", 2, terminationGracePeriodSeconds=4000),
        with_container("greedy", resources={}),
        with_container("nth", env=[{"name": "ENABLE_SQS_TERMINATION_DRAINING", "value": "true"}]),
        with_container("scaler", command=["./cluster-autoscaler", "--max-node-provision-time=10m"]),
        manifests.budget("frozen", minAvailable="100%"),
        manifests.budget("greedy", minAvailable="100%"),
        manifests.budget("abrupt", "one", maxUnavailable="10%"),
        manifests.budget("abrupt", "two", minAvailable=1),
        manifests.service("lonely", 30100, local=True),
        manifests.service("abrupt", 30200),
        manifests.service("direct", 30300),
    )
    await lab.add_balancer(
        Group("edge", "nlb", 30100, check_interval=30, unhealthy_threshold=3), "attached"
    )
    await lab.add_balancer(Group("old", "classic", 30200, delay=0), "provider", "abrupt")
    await lab.add_balancer(Group("slow", port=30200, delay=3600), "provider", "abrupt")
    await lab.add_balancer(Group("pods", port=8080, target_type="ip"), "binding", "direct")

    examined = await handover(lab, *BEFORE_DEPLOY, "--json")

    assert examined.code == 1
    assert {
        (finding["severity"], finding["check"], finding["subject"]) for finding in examined.json
    } == {
        ("loses traffic", "launch-first", "group workers"),
        ("loses traffic", "uncovered-group", "group forgotten"),
        (
            "loses traffic",
            "local-on-attached",
            "target group edge, for Local Service default/lonely",
        ),
        ("loses traffic", "classic-draining-off", "Classic balancer old"),
        ("loses traffic", "single-replica", "Deployment default/lonely"),
        ("loses traffic", "other-handler", "Deployment default/nth"),
        ("stalls", "scale-in-protection", "group workers"),
        ("stalls", "impossible-budget", "PodDisruptionBudget default/frozen"),
        ("stalls", "overlapping-budgets", "Deployment default/abrupt"),
        ("stalls", "delay-too-long", "target group slow"),
        ("stalls", "grace-too-long", "Deployment default/patient"),
        ("note", "slow-health-check", "target group edge, for Local Service default/lonely"),
        ("note", "no-readiness-gate", "Deployment default/direct"),
        ("note", "no-requests", "Deployment default/greedy"),
        ("note", "no-priority-class", "Deployment kube-system/addon"),
        ("note", "cluster-autoscaler", "Deployment default/scaler"),
    }
    consequences = " ".join(finding["consequence"] for finding in examined.json)
    assert "requests that fail for 90 s" in consequences
    assert "has not joined in 600 s" in consequences


def owned(name, app, kind):
    pod = manifests.pod(name, pre_stop=0)
    owner = {"apiVersion": "example.com/v1", "kind": kind, "name": app, "uid": app}
    pod["metadata"] |= {"labels": {"app": app}, "ownerReferences": [owner | {"controller": True}]}
    return pod


async def test_budgets_are_judged_by_what_kubernetes_itself_makes_of_them(lab):
    await lab.start_nodes(1)
    backend = {"service": {"name": "api", "port": {"number": 80}}}
    await lab.run(
        *(owned(f"db-{n}", "db", "Cluster") for n in range(2)),
        *(owned(f"cache-{n}", "cache", "CloneSet") for n in range(2)),
        owned("solo", "solo", "Cluster"),
        manifests.deployment("api", 3, pre_stop=0),
        manifests.service("api", 30100),
        {"kind": "Ingress", "metadata": {"name": "shop"}, "spec": {"defaultBackend": backend}},
        manifests.budget("db", minAvailable=1),
        manifests.budget("cache", maxUnavailable=1),  # Its pods' owner has no scale subresource.
        manifests.budget("solo", minAvailable=1),
        manifests.budget("api", maxUnavailable=2),
    )

    async def are_judged():
        budgets = await lab.admin.items("poddisruptionbudgets")
        allowed = {b["metadata"]["name"]: b["status"]["disruptionsAllowed"] for b in budgets}
        has_status = all(budget["status"].get("conditions") for budget in budgets)
        return has_status and allowed == {"db": 1, "cache": 0, "solo": 0, "api": 2}

    await until(are_judged, "the budgets' status")
    lab.eks.authentication_mode = "CONFIG_MAP"
    assert "add it to the aws-auth ConfigMap" in (await handover(lab, *BEFORE_DEPLOY)).err
    lab.eks.authentication_mode = "API"
    examined = (await handover(lab, *BEFORE_DEPLOY, "--json")).json

    assert {(f["severity"], f["subject"]) for f in examined if f["severity"] != "note"} == {
        ("cannot tell", "PodDisruptionBudget default/solo"),
        ("cannot tell", "PodDisruptionBudget default/cache"),
    }
