"""Small versions of what `make bench` runs on a thousand nodes."""

import pytest

from tests.simulation.cases import CASES, departure


def played(case, size):
    figures = CASES[case](size)
    assert figures["breaches"] == []
    assert figures["lambdas_timed_out"] == 0
    assert figures["outcomes"] == {"Drained": figures["hooks"]}
    return figures


@pytest.mark.parametrize(
    ("case", "size", "most"),
    [("30-pods", 0.1, 1.15), pytest.param("110-pods", 0.1, 1.25, marks=pytest.mark.soak)],
)
def test_nodes_that_leave_together_do_not_make_each_other_read_again(case, size, most):
    figures = played(case, size)

    assert figures["reads_per_evicted_pod"] <= 3
    assert figures["against_floor"] <= most


def test_unprepared_workloads_fail_no_request():
    figures = played("unprepared", 0.05)

    assert figures["failed_requests"] == 0 < figures["requests"]


def test_no_hook_times_out_behind_a_backlog():
    assert played("500-of-600", 0.05)["hooks"] == 25


def test_many_auto_scaling_groups_are_described_together():
    assert played("50-groups", 0.1)["auto_scaling_per_second"] <= 3


def test_the_last_node_leaves_though_a_thousand_pods_are_pending():
    figures = played("last-node", 0.1)

    assert figures["against_floor"] <= 1.15
    assert figures["reads_per_evicted_pod"] <= 6


@pytest.mark.soak
def test_a_refresh_under_requests_is_about_as_quick_as_it_safely_can_be():
    figures = CASES["refresh"](0.02)

    assert (figures["breaches"], figures["failed_requests"]) == ([], 0)
    assert figures["against_ideal"] <= 1.15


def test_hooks_that_end_together_do_not_use_up_auto_scalings_limit():
    figures = departure(leaving=80, nodes=85, pods=0, attached=True, delay=30)

    assert figures["outcomes"] == {"Drained": 80}
    assert "autoscaling" not in figures["throttled"]
