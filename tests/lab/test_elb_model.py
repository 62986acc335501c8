import itertools

from handover_lab.aws.account import Account
from handover_lab.aws.elb import Group


def test_a_drained_target_is_gone_at_the_first_read_on_a_clock_that_never_stands_still():
    account = Account(itertools.count(step=0.001).__next__)
    group = account.elb.add(Group("web", target_type="ip", delay=0.01))
    account.elb.register(group, "127.0.0.2")
    account.elb.deregister(group, "127.0.0.2")
    while account.elb.states(group, "127.0.0.2"):
        pass

    assert account.elb.described(group) == []
