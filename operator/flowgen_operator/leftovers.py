"""Removes the rights of a deleted Flow's workers. No owner reference does, since the workers need them to drain.

A watch begins by listing what exists, so an operator that starts comes here for each Flow that was deleted meanwhile.
"""

import asyncio

import structlog

from flowgen_operator.api import Api
from flowgen_operator.builders.jobs import cron_job_name
from flowgen_operator.builders.state import access_name
from flowgen_operator.names import ACCESS_KINDS, Key, is_labelled_for, selector_text
from flowgen_operator.pods import has_ended


async def remove_rights(api: Api, gone: Key) -> bool:
    """Returns False if they have to stay for now."""
    flow = {"metadata": {"name": gone.name}}
    key = Key(gone.namespace, access_name(flow))
    found = zip(ACCESS_KINDS, await asyncio.gather(*(api.get(kind, key) for kind in ACCESS_KINDS)), strict=True)
    rights = [(kind, body) for kind, body in found if body and is_labelled_for(flow, body)]
    if not rights:
        return True
    # One that `--cascade=orphan` has left can still start pods.
    starters = await asyncio.gather(
        api.get("Deployment", gone), api.get("CronJob", gone._replace(name=cron_job_name(flow)))
    )
    if any(body and is_labelled_for(flow, body) for body in starters):
        return False
    if not all(map(has_ended, await api.find_cached("Pod", gone.namespace, selector_text(flow)))):
        return False
    for kind, body in rights:
        await api.delete(kind, body)
    structlog.get_logger().info("Removed the rights of a deleted Flow", flow=str(gone))
    return True
