"""DynamoDB in memory. It refuses any request that it would not carry out faithfully."""

import math
from collections import defaultdict

from handover_lab.aws.basics import AwsError
from tests.simulation.expressions import ORDERINGS, Expression, invalid

KEYS = ("pk", "sk")
PLACEHOLDERS = ("ExpressionAttributeNames", "ExpressionAttributeValues")
WRITE_UNIT, READ_UNIT, LARGEST_ITEM, LARGEST_PAGE = 1024, 4096, 400 * 1024, 1024 * 1024


class Items(dict):
    """By (pk, sk), and by partition."""

    def __init__(self, items):
        self.partitions = defaultdict(dict)
        for key, item in items.items():
            self[key] = item

    def __setitem__(self, key, item):
        super().__setitem__(key, item)
        self.partitions[key[0]][key[1]] = item

    def __delitem__(self, key):
        super().__delitem__(key)
        del self.partitions[key[0]][key[1]]


class Table:
    def __init__(self):
        self.items = {}
        self.largest = 0, None  # This is the size and key of the largest item that was ever put.
        # It is called before a request has any effect, and may throttle it.
        self.charge = lambda kind, key, units: None

    @property
    def items(self):
        return self._items

    @items.setter
    def items(self, items):
        self._items = Items(items)

    def get_item(self, request):
        _accept_only(request, "Key", "ConsistentRead")
        item = self.items.get(key := _key_of(request["Key"]))
        self._charge_read(request, key[0], _size(item or {}))
        return {"Item": item} if item else {}

    def put_item(self, request):
        size = _size(request["Item"])
        self.items[key := self._key_to_write(request, "Item", size)] = request["Item"]
        self.largest = max(self.largest, (size, key))

    def delete_item(self, request):
        if (key := self._key_to_write(request, "Key")) in self.items:
            del self.items[key]

    def query(self, request):
        _accept_only(
            request, "KeyConditionExpression", "ConsistentRead", "Limit",
            "ScanIndexForward", "ExclusiveStartKey", *PLACEHOLDERS,
        )  # fmt: skip
        forward = request.get("ScanIndexForward", True)
        condition = Expression(request, "KeyConditionExpression")
        partition = _partition_of(condition.tree, *KEYS)

        def place(item):
            return [item[key]["S"] for key in KEYS]

        matching = self.items.partitions[partition].values()
        if condition.tree[0] == "AND":
            matching = filter(condition.holds_for, matching)
        matching = sorted(matching, key=place, reverse=not forward)
        if start := request.get("ExclusiveStartKey"):
            is_past = ORDERINGS[">" if forward else "<"]
            matching = [item for item in matching if is_past(place(item), place(start))]
        page, size = [], 0
        for item in matching[: request.get("Limit")]:
            if size < LARGEST_PAGE:
                page.append(item)
                size += _size(item)
        self._charge_read(request, partition, size)
        # DynamoDB stops at a limit, without looking whether anything follows.
        if page and (len(page) == request.get("Limit") or size >= LARGEST_PAGE):
            return {"Items": page, "LastEvaluatedKey": {key: page[-1][key] for key in KEYS}}
        return {"Items": page}

    def _key_to_write(self, request, holder, size=0):
        _accept_only(request, holder, "ConditionExpression", *PLACEHOLDERS)
        key = _key_of(request[holder])
        old = self.items.get(key, {})
        if size > LARGEST_ITEM:
            raise invalid("Item size has exceeded the maximum allowed size")
        holds = Expression(request, "ConditionExpression").holds_for(old)
        # A write that fails its condition is charged too.
        self.charge("write", key[0], _units(max(_size(old), size), WRITE_UNIT))
        if not holds:
            raise AwsError("ConditionalCheckFailedException", "The conditional request failed")
        return key

    def _charge_read(self, request, key, size):
        units = _units(size, READ_UNIT)
        self.charge("read", key, units if request.get("ConsistentRead") else units / 2)


def _size(item):
    return sum(len(name) + len(str(*value.values())) for name, value in item.items())


def _units(size, unit):
    return max(1, math.ceil(size / unit))


def _key_of(item):
    return item["pk"]["S"], item["sk"]["S"]


def _accept_only(request, *known):
    if unknown := request.keys() - {"TableName", *known}:
        raise invalid(f"the fake table does not understand {sorted(unknown)}")


def _partition_of(tree, partition, sort):
    parts = tree[1:] if tree[0] == "AND" else [tree]
    on_sort_key = [[(word, sort)] for word in ("=", "begins_with", *ORDERINGS)]
    rest = [part[:2] for part in parts if part[:2] != ("=", partition)]
    if len(parts) - len(rest) != 1 or rest not in ([], *on_sort_key):
        raise invalid(
            f"a key condition is {partition} = a value, and at most a test of the sort key"
        )
    return next(part[2]["S"] for part in parts if part[:2] == ("=", partition))
