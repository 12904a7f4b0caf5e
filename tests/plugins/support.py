TICK = {"generate": {"name": "tick", "count": 1}}
SHOW = {"log": {"name": "show"}}


def plugin(type, config=None, name="it", **fields):
    return {"plugin": {"name": name, "type": type, **fields, **({} if config is None else {"config": config})}}
