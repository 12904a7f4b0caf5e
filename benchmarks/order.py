"""The input and the transform that every contender shares."""

import functools

import orjson

RHAI = """\
let order = event.data;
if order.status == "cancelled" { return (); }
let net = 0;
for item in order.items { net += item.qty * item.cents; }
let discount = if order.customer.tier == "gold" { net / 10 } else { 0 };
let tax = (net - discount) * 19 / 100;
#{
    id: order.id, email: order.customer.email.to_lower(), country: order.country.to_upper(),
    lines: order.items.len(), discount: discount, tax: tax, total: net - discount + tax,
}
"""


def transform(order):
    if order["status"] == "cancelled":
        return None
    net = 0
    for item in order["items"]:
        net += item["qty"] * item["cents"]
    discount = net // 10 if order["customer"]["tier"] == "gold" else 0
    tax = (net - discount) * 19 // 100
    return {
        "id": order["id"],
        "email": order["customer"]["email"].lower(),
        "country": order["country"].upper(),
        "lines": len(order["items"]),
        "discount": discount,
        "tax": tax,
        "total": net - discount + tax,
    }


def is_cancelled(number):
    return number % 10 == 5


def kept(count):
    """The numbers of those among the first `count` orders that have a result."""
    return [number for number in range(count) if not is_cancelled(number)]


def order(number, status=None):
    """Exactly 256 bytes of JSON. Unless `status` is given, one order in ten is cancelled."""
    value = {
        "id": number,
        "status": status or ("cancelled" if is_cancelled(number) else "paid"),
        "country": "de",
        "customer": {"email": f"Ada.{number % 1000}@Example.com", "tier": "gold" if number % 3 else "basic"},
        "items": [{"sku": "kettle", "qty": 1 + number % 4, "cents": 4990}, {"sku": "mug", "qty": 4, "cents": 850}],
        "note": "",
    }
    value["note"] = ("Leave it at the door. " * 5)[: 256 - len(orjson.dumps(value))]
    return orjson.dumps(value)


# Every turn sends and checks the same orders.
body = functools.cache(order)


def check(outputs, count):
    """Raises unless the outputs are exactly those of the orders 0 to count - 1. Returns each one's order number."""
    results = [orjson.loads(output) for output in outputs]
    numbers = [result["id"] for result in results]
    if sorted(numbers) != (wanted := kept(count)):
        raise AssertionError(
            f"{count} orders should give {len(wanted)} results, and gave {len(numbers)}. "
            f"{len(set(wanted) - set(numbers))} are missing."
        )
    for result in results:
        if result != transform(orjson.loads(body(result["id"]))):
            raise AssertionError(f"wrong result: {result}")
    return numbers
