"""DynamoDB in memory. It refuses any request that it would not carry out faithfully."""

from handover_lab.aws.basics import AwsError
from tests.simulation.expressions import ORDERINGS, Expression, invalid

# The partition key and any sort key of the table, and of each index.
KEYS = {None: ("pk", "sk"), "open": ("is_open",)}
PLACEHOLDERS = ("ExpressionAttributeNames", "ExpressionAttributeValues")


class Table:
    def __init__(self):
        self.items = {}

    def get_item(self, request):
        _accept_only(request, "Key", "ConsistentRead")
        item = self.items.get(_key_of(request["Key"]))
        return {"Item": item} if item else {}

    def put_item(self, request):
        self.items[self._key_to_write(request, "Item")] = request["Item"]

    def delete_item(self, request):
        self.items.pop(self._key_to_write(request, "Key"), None)

    def query(self, request):
        _accept_only(
            request, "KeyConditionExpression", "IndexName", "ConsistentRead", "Limit",
            "ScanIndexForward", "ExclusiveStartKey", *PLACEHOLDERS,
        )  # fmt: skip
        index, forward = request.get("IndexName"), request.get("ScanIndexForward", True)
        if index not in KEYS or (index and request.get("ConsistentRead")):
            raise invalid(f"the index {index} cannot be read in this way")
        condition = Expression(request, "KeyConditionExpression")
        _check_key_condition(condition.tree, *KEYS[index])
        keys = (*KEYS[index], *KEYS[None])

        def place(item):
            return [item[key]["S"] for key in keys]

        indexed = (item for item in self.items.values() if all(key in item for key in KEYS[index]))
        found = sorted(filter(condition.holds_for, indexed), key=place, reverse=not forward)
        if start := request.get("ExclusiveStartKey"):
            is_past = ORDERINGS[">" if forward else "<"]
            found = [item for item in found if is_past(place(item), place(start))]
        page = found[: request.get("Limit")]
        # DynamoDB stops at the limit, without looking whether anything follows.
        if page and len(page) == request.get("Limit"):
            return {"Items": page, "LastEvaluatedKey": {key: page[-1][key] for key in keys}}
        return {"Items": page}

    def _key_to_write(self, request, holder):
        _accept_only(request, holder, "ConditionExpression", *PLACEHOLDERS)
        key = _key_of(request[holder])
        if not Expression(request, "ConditionExpression").holds_for(self.items.get(key, {})):
            raise AwsError("ConditionalCheckFailedException", "The conditional request failed")
        return key


def _key_of(item):
    return item["pk"]["S"], item["sk"]["S"]


def _accept_only(request, *known):
    if unknown := request.keys() - {"TableName", *known}:
        raise invalid(f"the fake table does not understand {sorted(unknown)}")


def _check_key_condition(tree, partition, sort=None):
    parts = tree[1:] if tree[0] == "AND" else [tree]
    on_sort_key = [[(word, sort)] for word in ("=", "begins_with", *ORDERINGS)]
    rest = [part[:2] for part in parts if part[:2] != ("=", partition)]
    if len(parts) - len(rest) != 1 or rest not in ([], *on_sort_key):
        raise invalid(
            f"a key condition is {partition} = a value, and at most a test of the sort key"
        )
