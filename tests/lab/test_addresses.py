import socket
import sys

import pytest

from handover_lab.network.addresses import hold_port, hold_subnet

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The lab needs Linux.")


def test_labs_never_share_a_subnet():
    subnets, sockets = zip(*(hold_subnet() for _ in range(100)), strict=True)
    for held in sockets:
        held.close()

    assert len(set(subnets)) == 100


def test_a_held_port_refuses_connections_and_stays_held_between_its_servers():
    with hold_port() as held:
        address = held.getsockname()
        for _ in range(2):
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(address)
            with socket.socket() as other, pytest.raises(OSError, match="in use"):
                other.bind(address)
            with socket.create_server(address):
                socket.create_connection(address).close()
