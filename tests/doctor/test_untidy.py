"""`doctor` on manifests as charts, injectors and operators really write them."""

from tests.cli.simulated import handover
from tests.doctor.test_verdicts import web
from tests.doctor.town import Town


def said(town):
    findings = handover(town, "doctor --json").json
    return {(f["severity"], f["check"]) for f in findings if f["severity"] != "note"}


def test_a_route_that_matches_on_a_grpc_service_is_read():
    town = Town([web(1)], {"web": "route"})
    route = town.cluster.lists["httproutes"].pop()
    route["spec"]["rules"][0]["matches"] = [{"method": {"service": "shop.Cart", "method": "Get"}}]
    town.cluster.lists["grpcroutes"].append(route)

    assert said(town) == {("loses traffic", "single-replica")}
