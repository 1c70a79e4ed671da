"""A Ray cluster on loopback: a large head, and a small worker with a made-up GPU.

Prints its address and its client's address, and stops when its standard input closes.
"""

import os
import socket
import sys
from contextlib import suppress

from clozekit.deploy.ray_connection import LOCAL_VARIABLES, without_dashboard_process

# The head forks a server for each client, and gRPC's handlers for a fork race with its threads (ray#60316).
# The child starts another program at once, so it needs none.
os.environ.update(LOCAL_VARIABLES, GRPC_ENABLE_FORK_SUPPORT="0")
from ray.cluster_utils import Cluster  # Ray reads those variables when it is imported.


def free_port():
    """Below the ports that the system hands out, since Ray's other servers could be handed one first."""
    for port in range(20001, 21000):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("No port is free.")


port, cluster = free_port(), Cluster()
try:
    with without_dashboard_process():
        cluster.add_node(num_cpus=4, memory=16 * 2**30, include_dashboard=False, ray_client_server_port=port)
        cluster.add_node(num_cpus=1, num_gpus=1, memory=3 * 2**30)
    print(cluster.address, f"ray://127.0.0.1:{port}", flush=True)
    sys.stdin.read()
finally:
    cluster.shutdown()
