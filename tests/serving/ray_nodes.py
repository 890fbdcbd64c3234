"""Two Ray nodes on loopback, each with N GPUs. Prints the address; a line of input kills one."""

import sys

from ray._private.node import Node
from ray.cluster_utils import Cluster

# Ray has three ways out: the two closed here, and the search for its own address (see the fixture).
# Even with the dashboard and usage statistics off, this process asks the clouds' metadata services.
Node.start_api_server = lambda *arguments, **options: None

cluster = Cluster()
options = {"num_gpus": int(sys.argv[1]), "node_ip_address": "127.0.0.1", "include_dashboard": False}
options["resources"] = {"TPU": 0}  # A node that finds a TPU asks Google's service about it.
cluster.add_node(no_monitor=True, **options)
worker = cluster.add_node(**options)
print(cluster.address, flush=True)
if sys.stdin.readline():
    cluster.remove_node(worker, allow_graceful=False)
    sys.stdin.read()
cluster.shutdown()
