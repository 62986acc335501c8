#!/bin/bash
# The first process of a real node, in its own namespaces. It starts in the folder of its settings.
set -eu
name=$1 address=$2 router=$3 cni_seconds=$4
shift 4

hostname "$name"
for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
mount --make-rshared /
mkdir /run/cni /run/plugins
touch /run/resolv.conf

until ip link show eth0 >/dev/null 2>&1; do sleep 0.02; done
ip link set lo up
ip address add "$address" dev eth0
ip link set eth0 up
ip route add 10.0.0.0/8 via "$router" # There is no default route.
echo 1 >/proc/sys/net/ipv4/ip_forward # This sysctl is the node's network namespace's own.
mount --bind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
# crun 1.8 refuses a hybrid cgroup layout even with its manager off, so it sees only the v1 half.
[ ! -d /sys/fs/cgroup/unified ] || mount -t tmpfs -o ro tmpfs /sys/fs/cgroup/unified

# The node is not Ready without this file. On EKS, the CNI's DaemonSet writes it after the join.
(sleep "$cni_seconds" && cp cni.json /run/cni/lab.conflist) &
containerd --config containerd.toml &
containerd=$!
until [ -S /run/containerd/containerd.sock ]; do kill -0 $containerd && sleep 0.05 || exit; done
ctr --namespace k8s.io images import images.tar
rm images.tar

kube-proxy --config kube-proxy.json &
proxy=$!
kubelet --config kubelet.json --kubeconfig kubeconfig --hostname-override "$name" "$@" &
wait -n $containerd $proxy $!
