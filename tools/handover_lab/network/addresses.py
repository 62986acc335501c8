"""Shares loopback between labs. Each claim is a socket, so it ends with its process."""

import errno
import socket
from ipaddress import IPv4Address, IPv6Address

from handover_lab.toolchain import LabError

IPV6_PREFIX = IPv6Address("fd00::")


def hold_port() -> socket.socket:
    """Keeps a port for a server that is yet to start, or is restarting.

    The kernel gives the port to nobody who asks for any port. Since this socket never listens, a
    server that names the port can, and until then a connection is refused.
    """
    held = socket.socket()
    held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    held.bind(("127.0.0.1", 0))
    return held


def hold_subnet() -> tuple[str, socket.socket]:
    """The first two octets of addresses that no other lab uses while the socket is open."""
    held = socket.socket(socket.AF_UNIX)
    for subnet in (f"127.{number}" for number in range(2, 251)):
        try:
            held.bind(f"\0handover-lab-{subnet}")  # An abstract name leaves no file.
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            return subnet, held
    held.close()
    raise LabError("Other labs hold every loopback subnet: stop one of them.")


def ipv6_of(address: str) -> str:
    """Loopback has only one IPv6 address, so a pod's is another name for its IPv4 address."""
    return str(IPV6_PREFIX + int(IPv4Address(address)))


def ipv4_of(address: str) -> str:
    if ":" not in address:
        return address
    return str(IPv4Address(int(IPv6Address(address)) - int(IPV6_PREFIX)))
