"""Real nodes for the lab: the kubelet, kube-proxy, containerd, nginx and HAProxy."""
