import pytest

from tests.simulation.quirks import QUIRKS
from tests.simulation.refreshes import RefreshCase, draw, play


@pytest.mark.parametrize("seed", range(0, 8, 2))
def test_every_promise_holds_through_a_refresh(seed):
    world = play(draw(seed))

    assert world.group.refreshes[0].status in ("Successful", "Cancelled")


@pytest.mark.parametrize("quirk", QUIRKS)
def test_only_a_quirk_of_its_first_new_nodes_stops_a_refresh(quirk):
    world = play(RefreshCase(nodes=2, style="launch first, all at once", quirk=quirk))

    # No new node passes there, which is all that can be known of an image that never works.
    is_stopped = quirk in ("disk pressure", "readiness taint")
    assert world.group.refreshes[0].status == ("Cancelled" if is_stopped else "Successful")


def test_a_pod_that_someone_else_keeps_from_its_traffic_still_counts_for_its_budget():
    style = "terminate and launch, one by one"
    world = play(
        RefreshCase(nodes=2, style=style, twist="root volume, labelled", quirk="Local budget")
    )

    assert world.group.refreshes[0].status == "Successful"
