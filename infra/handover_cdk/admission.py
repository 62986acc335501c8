"""The ValidatingAdmissionPolicy that confines the Lambdas' patches. It loads without CDK.

RBAC grants a patch of the whole object, which for a pod includes its image and its address. The
policy lists what a request changes, and refuses it unless all of that is Handover's to change.
It judges the object as it would be stored, so it also sees what a mutating webhook has added.
"""

from typing import Any

from handover import names, rbac

# The API server writes the first three itself. The other two are judged key by key.
NOT_JUDGED = [
    f"metadata.{field}"
    for field in ("generation", "managedFields", "resourceVersion", "labels", "annotations")
]
# An entry that ends in a slash is a prefix.
ALLOWED = {
    "nodes": [
        "spec.unschedulable",
        f"label {names.PREFIX}",
        f"label {names.EXCLUSION_LABEL}",
        f"annotation {names.PREFIX}",
        f"annotation {names.SCALE_DOWN_ANNOTATION}",
    ],
    "pods": [
        f"label {names.TEMPLATE_HASH_LABEL}",
        f"annotation {names.SURGED_FROM_ANNOTATION}",
        f"annotation {names.SURGED_HASH_ANNOTATION}",
    ],
    # This subresource can write labels, annotations and finalizers too.
    "pods/status": ["status.conditions"],
}


def manifests(name: str = rbac.DEFAULT_NAME) -> list[dict[str, Any]]:
    """The policy and its binding, for the group of the same name."""
    updates = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"]}
    # An error here would refuse everyone's updates, so it allows for a user with no groups.
    is_handover = f"has(request.userInfo.groups) && '{name}' in request.userInfo.groups"
    policy = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": [{**updates, "resources": [*ALLOWED]}]},
        "matchConditions": [{"name": "handover", "expression": is_handover}],
        "variables": [{"name": key, "expression": cel} for key, cel in _variables().items()],
        "validations": [{**each, "reason": "Forbidden"} for each in _validations(name)],
    }
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        rbac.manifest(rbac.ADMISSION_API, "ValidatingAdmissionPolicy", name, spec=policy),
        rbac.manifest(rbac.ADMISSION_API, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]


def _variables() -> dict[str, str]:
    changes = {
        "metadata": _changed("metadata", "metadata.") + f".filter(c, !(c in {NOT_JUDGED}))",
        "labels": _changed("metadata.?labels", "label "),
        "annotations": _changed("metadata.?annotations", "annotation "),
        "spec": _changed("spec", "spec."),
        "status": _changed("status", "status."),
    }
    return changes | {
        "changes": " + ".join(f"variables.{part}" for part in changes),
        "target": "request.?subResource.orValue('') == '' ? request.resource.resource "
        ": request.resource.resource + '/' + request.subResource",
        "allowed": f"{ALLOWED}[variables.target]",
        "refused": "variables.changes.filter(c, !variables.allowed.exists("
        "a, a.endsWith('/') ? c.startsWith(a) : c == a))",
    }


def _changed(path: str, prefix: str) -> str:
    """The keys that the request adds to the map at this path, changes in it or removes from it."""
    new, old = (f"dyn({which}).?{path}.orValue({{}})" for which in ("object", "oldObject"))
    written = f"{new}.filter(k, !(k in {old}) || {new}[k] != {old}[k])"
    removed = f"{old}.filter(k, !(k in {new}))"
    return f"({written} + {removed}).map(k, '{prefix}' + k)"


def _validations(group: str) -> list[dict[str, str]]:
    advice = f"If a mutating webhook made that change, have it skip the group {group}."
    new, old = (f"dyn({which}).status.?conditions.orValue([])" for which in ("object", "oldObject"))
    return [
        {
            "expression": "size(variables.refused) == 0",
            "messageExpression": "'Handover may not change ' + variables.refused.join(', ') "
            f"+ '. {advice}'",
        },
        {
            # With another hash, a pod could join another revision's ReplicaSet or Service.
            "expression": "variables.target != 'pods' || "
            f"{_hash('object')} == {_hash('oldObject')}",
            "message": f"Handover may only move a pod's {names.TEMPLATE_HASH_LABEL} to the "
            f"annotation {names.SURGED_HASH_ANNOTATION}, and back.",
        },
        {
            "expression": "!('status.conditions' in variables.changes) || "
            f"{new}.exists_one(c, c.type == 'Ready') && "
            f"{new}.all(c, c.type == 'Ready' ? c.status == 'False' : c in {old}) && "
            f"{old}.all(c, c.type == 'Ready' || c in {new})",
            "message": "Of a pod's conditions, Handover may only set Ready to False.",
        },
    ]


def _hash(pod: str) -> str:
    label = f"{pod}.metadata.?labels[?'{names.TEMPLATE_HASH_LABEL}']"
    return f"{label}.or({pod}.metadata.?annotations[?'{names.SURGED_HASH_ANNOTATION}'])"
