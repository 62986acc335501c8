"""What runs in Lambda: lifecycle hooks in, load balancer and Kubernetes calls out."""
