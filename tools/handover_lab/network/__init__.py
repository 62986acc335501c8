"""Real HTTP on loopback: client, balancer, node port, pod."""
