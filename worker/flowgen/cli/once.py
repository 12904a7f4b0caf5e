"""`flowgen run --once`, which is also what the pod of a Job runs."""

import re
import time
from collections.abc import Mapping

from flowgen.errors import PermanentError
from flowgen.flows.loading import Loader
from flowgen.flows.resource import JOB_VARIABLE
from flowgen.runtime.worker import Worker
from flowgen.tasks.core.config import GenerateConfig
from flowgen.tasks.core.once import Once

# Digits that someone chose for a Job's name, such as a date, fall outside these.
_MOST_SECONDS_LATE, _MOST_SECONDS_EARLY = 366 * 86400, 3600


def plan_once(loader: Loader, env: Mapping[str, str]) -> Once:
    """Refuses flows that would never end."""
    if loader.app.flows.stored:
        raise PermanentError("--once cannot run the flows of flows.cache, which are followed for ever")
    job = env.get(JOB_VARIABLE, "")
    once = Once(scheduled_time=scheduled_time(job, time.time()), finishes_counts=bool(job))
    for flow in loader.flows:
        for source in flow.checked.sources():
            if not isinstance(source, GenerateConfig):
                raise PermanentError(
                    f"{flow.file}: --once runs only flows whose sources are all generate, "
                    f"and the task '{source.name}' is a source that never ends"
                )
            once.done[flow.identity, source.name] = False
        if job and flow.checked.settings:
            # Only the lease keeps a Job that was created by hand from overlapping a scheduled one.
            flow.checked.settings = flow.checked.settings.model_copy(update={"require_leader_election": True})
    return once


def run_only_once(worker: Worker, once: Once) -> None:
    worker.app = worker.app.model_copy(update={"stay_up": False})
    worker.restarts_flows = False
    worker.shared.get(Once, lambda: once)


def scheduled_time(job: str, now: float) -> float | None:
    """A CronJob ends the name of each Job with its time, in Unix minutes. The pod has no other way to learn it."""
    if (found := re.search(r"-([0-9]{8})$", job)) is None:
        return None
    seconds = int(found[1]) * 60
    return seconds if -_MOST_SECONDS_EARLY <= now - seconds <= _MOST_SECONDS_LATE else None
