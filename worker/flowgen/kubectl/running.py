"""`kubectl flowgen run`."""

from flowgen.errors import PermanentError
from flowgen.kubectl.flow import ClusterFlow, holds
from flowgen.kubectl.temporary_pod import job_name


def run_now(flow: ClusterFlow) -> None:
    if flow.spec.get("runAs") != "Job":
        raise PermanentError(
            f"the Flow '{flow.name}' runs as a Deployment, whose leader alone runs its schedules. "
            "Only a Flow with a cron and `runAs: Job` can be started by hand"
        )
    if flow.spec.get("suspend"):
        raise PermanentError(f"the Flow '{flow.name}' is suspended; resume it first")
    cron_job = flow.owned("cronjobs.batch")
    if cron_job is None:
        raise PermanentError(f"the Flow '{flow.name}' has no CronJob, which takes a valid cron. {flow.readiness()}")
    if active := [job["metadata"]["name"] for job in flow.jobs() if not holds(job, "Complete", "Failed")]:
        raise PermanentError(f"the Flow '{flow.name}' is running already, in the Job {active[0]}")
    name = job_name(flow, "run")
    flow.kubectl.run("create", "job", name, f"--from=cronjob/{cron_job['metadata']['name']}")
    print(f"Started the Job {name}. `kubectl logs -f job/{name}` follows it.")
