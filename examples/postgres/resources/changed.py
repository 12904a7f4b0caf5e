import hashlib


def setup(params):
    return params["rates"].encode()


def process(event, ctx):
    if event.data.lstrip().startswith(b"<"):
        raise ValueError("the server sent a web page instead of the price list")
    digest = hashlib.sha256(ctx.state + event.data).hexdigest()  # new rates count as a change too
    if ctx.cache.get("digest") == digest:
        return None
    ctx.cache.put("digest", digest)  # stored only if the whole run succeeds
    return event
