"""The tools that every agent here offers."""

PROMPT = "Where is order ORD-1042, and what does 250 g cost to post?"


def lookup_order(id: str) -> str:
    """Give one order's current state"""
    return "shipped" if id == "ORD-1042" else "unknown"


def quote_postage(grams: int) -> str:
    """Price a parcel by weight"""
    return f"{300 + grams // 10} cents"


TOOLS = {tool.__name__: tool for tool in (lookup_order, quote_postage)}
SCHEMAS = {
    name: {"type": "object", "properties": {field: {"type": kind}}, "required": [field]}
    for name, field, kind in [
        ("lookup_order", "id", "string"),
        ("quote_postage", "grams", "integer"),
    ]
}
