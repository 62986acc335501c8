"""Which groups are ours, their nodes and load balancers, and the reads that workers share."""
