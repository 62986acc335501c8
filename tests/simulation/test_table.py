"""The fake table, against an independent implementation."""

import json

import pytest

from handover_lab.aws import storage
from handover_lab.aws.basics import AwsError
from tests.simulation.table import KEYS, Table


def typed(**values):
    return {name: {"N" if isinstance(v, int) else "S": str(v)} for name, v in values.items()}


def saying(key, text, values):
    placeholders = {f":{name}": value for name, value in typed(**values).items()}
    names = {"ExpressionAttributeNames": {"#r": "revision"}} if "#r" in text else {}
    return {key: text} | names | ({"ExpressionAttributeValues": placeholders} if values else {})


def put(sk, condition, **values):
    item = typed(pk="a", sk=sk, revision=9, write_id="w")
    return "PutItem", {"Item": item} | saying("ConditionExpression", condition, values)


def delete(sk, condition, **values):
    key = typed(pk="a", sk=sk)
    return "DeleteItem", {"Key": key} | saying("ConditionExpression", condition, values)


def query(condition, options=None, **values):
    return "Query", saying("KeyConditionExpression", condition, values) | (options or {})


REQUESTS = [
    *(put(sk, "attribute_not_exists(pk)") for sk in "11234"),
    put("1", "attribute_not_exists(pk) OR write_id = :w", w="w"),
    put("1", "attribute_not_exists(pk) AND write_id = :w", w="w"),
    *(put("1", f"#r {sign} :r", r=r) for sign in ("=", "<>", "<", ">=") for r in (9, 10)),
    put("1", "revision = :r", r="9"),
    put("5", "revision = :r", r=9),
    put("1", "absent <> :r", r=9),
    put("1", "revision = :r OR revision = :s AND write_id = :w", r=9, s=1, w="x"),
    put("1", "(revision = :r OR revision = :s) AND write_id = :w", r=9, s=1, w="x"),
    put("1", "NOT attribute_exists(absent) AND begins_with(write_id, :w)", w="w"),
    query("revision = :k", k="yes"),
    query("pk = :k", k="a"),
    query("pk = :k AND sk > :s", k="a", s="2"),
    query("pk = :k AND revision = :r", k="a", r=9),
    query("pk > :k", k="a"),
    query("pk = :k", {"Limit": 3}, k="a"),
    query("pk = :k", {"Limit": 1, "ScanIndexForward": False}, k="a"),
    *(
        query(
            "pk = :k",
            {"ExclusiveStartKey": typed(pk="a", sk="2"), "ScanIndexForward": forward},
            k="a",
        )
        for forward in (True, False)
    ),
    delete("1", "revision = :r", r=8),
    delete("2", "revision = :r", r=9),
    ("DeleteItem", {"Key": typed(pk="a", sk="9")}),
    *(("GetItem", {"Key": typed(pk="a", sk=sk)}) for sk in "12"),
]


@pytest.fixture
def moto_table():
    schema = zip(KEYS, ("HASH", "RANGE"), strict=True)
    storage.call(
        "dynamodb", "CreateTable", TableName="compared", BillingMode="PAY_PER_REQUEST",
        KeySchema=[{"AttributeName": name, "KeyType": kind} for name, kind in schema],
        AttributeDefinitions=[{"AttributeName": name, "AttributeType": "S"} for name in KEYS],
    )  # fmt: skip
    yield {"TableName": "compared"}
    storage.call("dynamodb", "DeleteTable", TableName="compared")


def test_the_fake_table_answers_as_moto_does(moto_table):
    table = Table()
    methods = {
        "GetItem": table.get_item,
        "PutItem": table.put_item,
        "DeleteItem": table.delete_item,
        "Query": table.query,
    }
    for operation, request in REQUESTS:
        try:
            ours = methods[operation](request) or {}
        except AwsError as error:
            ours = {"error": error.code}
        reply = json.loads(storage.dispatch("dynamodb", operation, request | moto_table)[2])
        theirs = {key: reply[key] for key in ("Item", "Items", "LastEvaluatedKey") if key in reply}
        if "__type" in reply:
            theirs = {"error": reply["__type"].rpartition("#")[2]}

        assert ours == theirs, (operation, request)


@pytest.mark.parametrize(
    "condition",
    ["", "size(body) > pk", "pk = sk sk", "(pk = sk", "pk == sk", "format = pk", "pk = :no"],
)
def test_the_fake_table_refuses_what_it_does_not_understand(condition):
    with pytest.raises(AwsError, match="ValidationException: cannot understand"):
        Table().put_item(put("1", condition)[1])


def test_the_fake_table_refuses_an_unused_value():
    """DynamoDB does, and moto does not."""
    with pytest.raises(AwsError, match=r"ValidationException: unused in expressions: .*:spare"):
        Table().put_item(put("1", "attribute_not_exists(pk)", spare=1)[1])
