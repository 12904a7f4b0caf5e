"""`kubectl flowgen run`."""

import sys
import time

from flowgen.errors import PermanentError
from flowgen.kubectl.flow import ClusterFlow, holds
from flowgen.kubectl.temporary_pod import job_name
from flowgen.runtime.logs import one_line

_SECONDS_FOR_THE_OPERATOR = 60
_SECONDS_BETWEEN_LOOKS = 0.5


def run_now(flow: ClusterFlow) -> None:
    flow = _once_seen(flow)
    if flow.spec.get("runAs") != "Job":
        raise PermanentError(
            f"the Flow '{flow.name}' runs as a Deployment, whose leader alone runs its schedules. "
            "Only a Flow with a cron and `runAs: Job` can be started by hand"
        )
    if flow.spec.get("suspend"):
        raise PermanentError(f"the Flow '{flow.name}' is suspended; resume it first")
    if flow.spec.get("replicas") == 0:
        raise PermanentError(f"the Flow '{flow.name}' has `replicas: 0`, which suspends its Jobs; raise that first")
    cron_job = flow.owned("cronjobs.batch")
    if cron_job is None:
        raise PermanentError(f"the Flow '{flow.name}' has no CronJob, which takes a valid cron. {flow.readiness()}")
    if active := [job["metadata"]["name"] for job in flow.jobs() if not holds(job, "Complete", "Failed")]:
        raise PermanentError(f"the Flow '{flow.name}' is running already, in the Job {active[0]}")
    name = job_name(flow, "run")
    flow.kubectl.run("create", "job", name, f"--from=cronjob/{cron_job['metadata']['name']}")
    print(f"Started the Job {name}. `kubectl logs -f job/{name}` follows it.")
    if not holds(flow.body, "Ready"):
        print(f"warning: it runs the last revision that took effect. {one_line(flow.readiness())}", file=sys.stderr)


def _once_seen(flow: ClusterFlow) -> ClusterFlow:
    """Right after an edit, the Job would run the earlier spec, or the operator would delete it as outdated."""
    if not flow.is_seen():
        print("Waiting for the operator to see the latest spec.", file=sys.stderr, flush=True)
    deadline = time.monotonic() + _SECONDS_FOR_THE_OPERATOR
    while not flow.is_seen():
        if time.monotonic() > deadline:
            raise PermanentError(
                f"the operator has not seen the latest spec of the Flow '{flow.name}' in "
                f"{_SECONDS_FOR_THE_OPERATOR} s; is it running, and does it watch this namespace?"
            )
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        flow = ClusterFlow(flow.kubectl, flow.name)
    return flow
