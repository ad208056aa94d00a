"""Keep the processes of a test on 127.0.0.1, and off the ports of other programs."""

import os
import socket


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def on_loopback():
    """Give the environment for one `torchrun`, which takes its options from PET_ variables too."""
    rendezvous = {"PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": str(free_port())}
    return {**os.environ, **rendezvous, "GLOO_SOCKET_IFNAME": "lo"}
