"""The network interface on which gloo listens.

Gloo takes the address that the host's name resolves to. On many machines that is a loopback address, which other
nodes cannot reach.
"""

import ipaddress
import os
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress

from grada_mm.errors import GradaError

_VARIABLE = 'GLOO_SOCKET_IFNAME'
_SIOCGIFADDR = 0x8915  # Linux's request for an interface's address


def gloo_environment(exchange: Callable[[str], list[str]]) -> dict[str, str]:
    """The variables that let other nodes reach this one. `exchange` gives each rank's text to all ranks."""
    # The first node may know itself by a loopback address too, and learns its other one from the rest.
    masters = list(filter(None, exchange(_outer_address(os.environ.get('MASTER_ADDR', 'localhost')))))
    if not masters or _VARIABLE in os.environ or _outer_address(socket.gethostname()):
        return {}
    if interface := _interface_towards(masters[0]):
        return {_VARIABLE: interface}
    raise GradaError(
        f"This host's name, {socket.gethostname()}, resolves to no address that other nodes can reach. "
        f'Set {_VARIABLE} to the network interface that leads to them, such as eth0.'
    )


def _outer_address(host: str) -> str:
    """Empty for a loopback address or none."""
    try:
        addresses = [str(entry[4][0]) for entry in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except OSError:
        return ''
    return '' if ipaddress.ip_address(addresses[0]).is_loopback else addresses[0]


def _interface_towards(address: str) -> str | None:
    if sys.platform != 'linux':
        return None
    import fcntl

    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 1))  # sends nothing, but chooses the route
        for _, name in socket.if_nameindex():
            with suppress(OSError):  # it has no address
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack('256s', name.encode()))
                if socket.inet_ntoa(answer[20:24]) == probe.getsockname()[0]:
                    return name
    return None
