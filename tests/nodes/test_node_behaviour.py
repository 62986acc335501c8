"""The stand-ins' own tests, on real nodes, so that the two cannot drift apart."""

from tests.lab.test_node_behaviour import (  # noqa: F401
    test_kube_proxy_still_sends_requests_to_pods_that_have_just_stopped,
    test_the_kubelet_reports_what_a_real_one_does,
)
