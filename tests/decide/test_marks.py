"""Handover marks a Node so that it can undo its own marks, and nobody else's."""

from handover.decide.departure import marks
from tests.decide.builders import node, table

LEAVING = "node-handover/leaving"
EXCLUSION = "node.kubernetes.io/exclude-from-external-load-balancers"
WAITING = "node-handover/waiting-for"
REPLACED = "node-handover/replaced-exclusion"


def patches(effects):
    return [effect.patch for effect in effects]


def cordoning(whose):
    metadata = {
        "labels": {LEAVING: whose, "node-handover/scale-down-disabled": "was-unset"},
        "annotations": {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"},
    }
    return [{"metadata": metadata, "spec": {"unschedulable": True}}]


@table(
    "given, expected",
    {
        "an open node gets our cordon": (node(), cordoning("cordoned")),
        "another's cordon is noted as theirs": (
            node(unschedulable=True),
            cordoning("found-cordoned"),
        ),
        "a second time changes nothing": (
            node(unschedulable=True, labels={LEAVING: "cordoned"}),
            [],
        ),
        "a lifted cordon comes back as ours": (
            node(labels={LEAVING: "found-cordoned"}),
            cordoning("cordoned"),
        ),
    },
)
def test_cordon(given, expected):
    assert patches(marks.cordon(given)) == expected


OURS = {"labels": {EXCLUSION: "node-handover-leaving"}}


@table(
    "labels, expected",
    {
        "an unlabelled node gets our label": ({}, [{"metadata": OURS}]),
        "the label from birth becomes ours": ({EXCLUSION: "node-handover"}, [{"metadata": OURS}]),
        "a false value is replaced and kept": (
            {EXCLUSION: "False"},
            [{"metadata": OURS | {"annotations": {REPLACED: "False"}}}],
        ),
        "another's label stays": ({EXCLUSION: "true"}, []),
        "so does an empty one": ({EXCLUSION: ""}, []),
        "a second time changes nothing": ({EXCLUSION: "node-handover-leaving"}, []),
    },
)
def test_exclude(labels, expected):
    assert patches(marks.exclude(node(labels=labels))) == expected


@table(
    "given, expected",
    {
        "another's cordon and label stay": (
            node(unschedulable=True, labels={EXCLUSION: "true"}),
            [],
        ),
        "the label from birth goes": (
            node(labels={EXCLUSION: "node-handover"}),
            [{"metadata": {"labels": {EXCLUSION: None}}}],
        ),
        "our cordon is lifted": (
            node(unschedulable=True, labels={LEAVING: "cordoned"}),
            [{"metadata": {"labels": {LEAVING: None}}, "spec": {"unschedulable": None}}],
        ),
        "a cordon that we found is not": (
            node(unschedulable=True, labels={LEAVING: "found-cordoned"}),
            [{"metadata": {"labels": {LEAVING: None}}}],
        ),
        "what it waited for goes": (
            node(labels={LEAVING: "found-cordoned"}, annotations={WAITING: "waiting"}),
            [{"metadata": {"labels": {LEAVING: None}, "annotations": {WAITING: None}}}],
        ),
        "a replaced value is put back": (
            node(labels={EXCLUSION: "node-handover-leaving"}, annotations={REPLACED: "False"}),
            [{"metadata": {"labels": {EXCLUSION: "False"}, "annotations": {REPLACED: None}}}],
        ),
    },
)
def test_clear(given, expected):
    assert patches(marks.clear(given)) == expected
