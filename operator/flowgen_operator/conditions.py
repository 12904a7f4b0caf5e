"""The reasons that a Flow's Ready condition gives."""

from enum import StrEnum

from flowgen.errors import FlowgenError


class Reason(StrEnum):
    AVAILABLE = "Available"
    SCALED_TO_ZERO = "ScaledToZero"
    SCHEDULED = "Scheduled"
    RUNNING = "Running"
    COMPLETED = "Completed"
    RUN_FAILED = "RunFailed"
    SUSPENDED = "Suspended"
    PROGRESSING = "Progressing"
    ROLLOUT_FAILED = "RolloutFailed"
    INVALID_FLOW = "InvalidFlow"
    RESOURCES_UNAVAILABLE = "ResourcesUnavailable"
    CHECK_FAILED = "CheckFailed"
    NAME_TAKEN = "NameTaken"
    STATE_IN_USE = "StateInUse"
    APPLY_FAILED = "ApplyFailed"
    MISSING_SECRET = "MissingSecret"
    MISSING_CONFIG_MAP = "MissingConfigMap"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    UNSCHEDULABLE = "Unschedulable"
    POD_NOT_STARTED = "PodNotStarted"
    OOM_KILLED = "OOMKilled"
    WORKER_CRASHED = "WorkerCrashed"
    CANNOT_CONNECT = "CannotConnect"
    STORE_UNAVAILABLE = "StoreUnavailable"
    STATE_LOST = "StateLost"
    WORKER_NOT_READY = "WorkerNotReady"


# With `runAs: Job`, a Flow is ready for these reasons, with or without a pod.
OF_JOBS = (Reason.SCHEDULED, Reason.RUNNING, Reason.COMPLETED)
# Health checks, such as Argo CD's, take any other reason for a failure.
HEALTHY = (Reason.AVAILABLE, Reason.SCALED_TO_ZERO, Reason.SUSPENDED, Reason.PROGRESSING, *OF_JOBS)
# The spec was not put into effect.
REJECTIONS = (
    Reason.INVALID_FLOW,
    Reason.RESOURCES_UNAVAILABLE,
    Reason.CHECK_FAILED,
    Reason.NAME_TAKEN,
    Reason.STATE_IN_USE,
    Reason.APPLY_FAILED,
)
# What Ready calls the problems that a worker reports while it is not ready. Any other is `WorkerNotReady`.
REPORTED = {
    "CannotStart": Reason.WORKER_CRASHED,
    "CannotConnect": Reason.CANNOT_CONNECT,
    "SourceDisconnected": Reason.CANNOT_CONNECT,
    "StoreUnavailable": Reason.STORE_UNAVAILABLE,
    "StateInUse": Reason.STATE_IN_USE,
    "StateLost": Reason.STATE_LOST,
}


class Blocked(FlowgenError):
    """Why the Flow cannot run as it is written. The message goes into its status."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    @property
    def needs_an_edit(self) -> bool:
        """If not, the cause may pass without an event that the operator would see."""
        return self.reason == Reason.INVALID_FLOW
