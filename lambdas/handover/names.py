"""Names that outlive a deployment: hooks, tags and node marks. Never change one."""

LAUNCH_HOOK = "node-handover-launch"
TERMINATE_HOOK = "node-handover-terminate"

# On an Auto Scaling group. The other tags with this prefix override settings.
PREFIX = "node-handover/"
BYPASS_TAG = "node-handover/bypass"
CLUSTER_TAG = "node-handover/cluster"
MANAGED_GROUP_TAG = "eks:nodegroup-name"  # set by EKS

EXCLUSION_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
# The label's value says whose it is, so that Handover removes only its own.
EXCLUDED_AT_BIRTH = "node-handover"
EXCLUDED_TO_LEAVE = "node-handover-leaving"

# On a Node: "cordoned" if the cordon is ours, "found-cordoned" if not. A label, so that the sweep
# can select the nodes that came back with it.
LEAVING_LABEL = "node-handover/leaving"
OUR_CORDON = "cordoned"
FOREIGN_CORDON = "found-cordoned"
REPLACED_EXCLUSION_ANNOTATION = "node-handover/replaced-exclusion"
WAITING_ANNOTATION = "node-handover/waiting-for"
SCALE_DOWN_ANNOTATION = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
# On a Node where that annotation is ours. The value says what it was before.
SCALE_DOWN_LABEL = "node-handover/scale-down-disabled"
WAS_UNSET, WAS_FALSE = "was-unset", "was-false"

# On a Pod, set by its owner.
EVICT_LAST_ANNOTATION = "node-handover/evict-last"
SURGE_ANNOTATION = "node-handover/surge"
LET_FINISH_ANNOTATION = "node-handover/let-finish"
KEEP_LAST_ANNOTATION = "node-handover/keep-last"
DRAIN_ORDER_ANNOTATION = "node-handover/drain-order"
# On a Pod, set by Handover: what is needed to hand it back to its ReplicaSet.
SURGED_FROM_ANNOTATION = "node-handover/surged-from"
SURGED_HASH_ANNOTATION = "node-handover/surged-hash"
CUT_OFF_REASON = "NodeHandover"  # of the Ready condition of a pod that is marked unready
TEMPLATE_HASH_LABEL = "pod-template-hash"
ROLLOUT_HASH_LABEL = "rollouts-pod-template-hash"

# On any object that `doctor` names, as an annotation or a tag.
IGNORE_CHECKS = "node-handover/ignore-checks"

CONTROLLER_CLUSTER_TAG = "elbv2.k8s.aws/cluster"
PROVIDER_CLUSTER_TAG_PREFIX = "kubernetes.io/cluster/"
PROVIDER_SERVICE_TAG = "kubernetes.io/service-name"

METRIC_NAMESPACE = "NodeHandover"
# A group that does not exist, on which the self-test can safely try writes.
PROBE_GROUP = "node-handover-self-test"
