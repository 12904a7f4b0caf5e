"""What lint says of `ctx.cache`, in any language."""


def cache_update_warning(replicas: int) -> str:
    return (
        f"with {replicas} replicas, reading ctx.cache and then writing it can lose data, since a replica sees "
        "another's write only once that message is acknowledged; run one replica, or use put_if_absent() or "
        "increment(), which are atomic"
    )
