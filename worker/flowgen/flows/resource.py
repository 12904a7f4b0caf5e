"""The spec of a Flow resource. Its own fields are camelCase; `flow` and `config` keep the spelling of their files."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from flowgen.flows.app_config import AppConfig
from flowgen.flows.model import FlowSettings
from flowgen.settings import Duration, Settings, option, required

GROUP = "flowgen.io"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "Flow"

# The operator watches only ConfigMaps that carry this label.
ROLE_LABEL = f"{GROUP}/role"
RESOURCES_ROLE = "resources"

# With the value `current`, it lets a Flow move from `status.store` to `status.nextStore`.
STORE_ANNOTATION = f"{GROUP}/store"

CREDENTIALS_DIRECTORY = "/etc/flowgen/credentials"
# In a pod, the name of the ConfigMap that takes its report.
STATUS_VARIABLE = "FLOWGEN_STATUS_CONFIGMAP"
# On that ConfigMap. The operator's lists the Flows of other namespaces that have the same identity, by uid, as JSON.
RIVALS_ANNOTATION = f"{GROUP}/rivals"
# The workers' says in which store the Flow has state.
HAD_STATE_ANNOTATION = f"{GROUP}/had-state"
# In the pod of a Job, the name of that Job.
JOB_VARIABLE = "FLOWGEN_JOB"
# A completed Flow has no present Job, so the ConfigMap with its name and this ending has its pod template.
POD_TEMPLATE_SUFFIX = "-flowgen-pod"
POD_TEMPLATE_FILE = "template.json"
MOST_PROBLEMS = 10
SECONDS_BETWEEN_BACKLOGS = 30.0
SECONDS_BETWEEN_SUCCESSES = 600.0
# A Flow's name is also its Service's.
NAME_PATTERN = "^[a-z]([-a-z0-9]*[a-z0-9])?$"
MAX_NAME_LENGTH = 63
MAX_RESOURCE_SOURCES = 64
# Replicas share their messages, and those wait at the broker while there is no worker.
SCALING_SOURCES = ("nats_jetstream_subscriber", "kafka_subscribe")

ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", max_length=253)]
# Handed to the pod as it is, so that the API server, which knows its own version, is the judge of it.
Passed = dict[str, Any]
# Busy: messages wait, or some came in the last minute. Idle: none for a minute. Empty: none so far, in less time.
Work = Literal["busy", "empty", "idle"]


class KubernetesSettings(Settings):
    model_config = ConfigDict(alias_generator=to_camel)

    @field_validator("*", mode="wrap")
    @classmethod
    def _fill_in_environment(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo) -> Any:
        # Nothing here is a template: braces in a pod annotation belong to whoever reads that annotation.
        return validate(value)


class ResourceSource(KubernetesSettings):
    """A ConfigMap whose entries are resources."""

    config_map: ObjectName = required(f"Its name. It must carry the label {ROLE_LABEL}={RESOURCES_ROLE}.")
    prefix: str = option(
        "",
        "Put before each entry's name to give its resource key, such as scripts/.",
        pattern=r"^(\.?[^/.][^/]*/)*(\.?[^/.][^/]*)?$",
        max_length=253,
    )


class CredentialsSource(KubernetesSettings):
    """A Secret whose entries are credentials files."""

    secret: ObjectName = required("Its name.")
    mount_path: str | None = option(
        None, f"The folder of its files, instead of {CREDENTIALS_DIRECTORY}/<secret>.", pattern="^/"
    )


class Variable(KubernetesSettings):
    """An environment variable, as in a container."""

    name: str = required("Its name.", min_length=1)
    value: str | None = option(None, "Its value.")
    value_from: Passed | None = option(None, "Where its value comes from, such as a secretKeyRef.")


class Volume(KubernetesSettings):
    """A volume of one of the kinds that the restricted Pod Security level allows."""

    name: str = required("What volumeMounts calls it.", min_length=1)
    config_map: Passed | None = option(None, "A ConfigMap.")
    csi: Passed | None = option(None, "An inline CSI volume.")
    downward_api: Passed | None = option(None, "Facts about the pod.", alias="downwardAPI")
    empty_dir: Passed | None = option(None, "Scratch space.")
    ephemeral: Passed | None = option(None, "A claim that lives as long as the pod.")
    persistent_volume_claim: Passed | None = option(None, "An existing claim.")
    projected: Passed | None = option(None, "Several sources in one folder.")
    secret: Passed | None = option(None, "A Secret.")

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if sum(value is not None for name, value in self if name != "name") != 1:
            raise ValueError("a volume needs exactly one kind, such as emptyDir or persistentVolumeClaim")
        return self


class VolumeMount(KubernetesSettings):
    """Where a volume appears in the worker."""

    name: str = required("The volume's name.", min_length=1)
    mount_path: str = required("The path in the container.", pattern="^/")
    sub_path: str | None = option(None, "The part of the volume to mount, instead of all of it.")
    read_only: bool | None = option(None, "Whether writing is refused.")


class Amounts(KubernetesSettings):
    """CPU and memory, as in a container."""

    requests: dict[str, Any] | None = option(None, "What the scheduler reserves, such as cpu: 500m.")
    limits: dict[str, Any] | None = option(None, "What the worker may not exceed, such as memory: 1Gi.")


class PullSecret(KubernetesSettings):
    """A login to an image registry."""

    name: ObjectName = required("The Secret's name.")


class WorkerSettings(KubernetesSettings):
    """The parts of the worker pod that a Flow may set."""

    image: str | None = option(None, "Replaces the operator's default worker image.", min_length=1)
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] | None = option(None, "When to pull the image.")
    image_pull_secrets: list[PullSecret] | None = option(None, "Logins to pull the image with.")
    resources: Amounts | None = option(None, "CPU and memory.")
    env: list[Variable] | None = option(None, "Environment variables, which a flow reads as env.NAME.")
    env_from: list[Passed] | None = option(None, "Secrets and ConfigMaps whose entries become variables.")
    volumes: list[Volume] | None = option(None, "More volumes.")
    volume_mounts: list[VolumeMount] | None = option(None, "Where those volumes appear.")
    service_account_name: ObjectName | None = option(None, "The account to run as, instead of the Flow's own.")
    node_selector: dict[str, str] | None = option(None, "Labels that a node must have.")
    affinity: Passed | None = option(None, "A pod's affinity.")
    tolerations: list[Passed] | None = option(None, "A pod's tolerations.")
    topology_spread_constraints: list[Passed] | None = option(None, "How replicas spread over nodes and zones.")
    priority_class_name: ObjectName | None = option(None, "The pods' priority class.")
    pod_labels: dict[str, str] | None = option(None, "More labels for the pods.")
    pod_annotations: dict[str, str] | None = option(None, "Annotations for the pods.")


class Autoscaling(KubernetesSettings):
    """Scaling on the backlog of JetStream and Kafka sources."""

    min_replicas: int = option(1, "The fewest workers; at 0 an idle Flow has no pod.", ge=0, le=10_000)
    max_replicas: int = required("The most workers.", ge=1, le=10_000)
    backlog_per_replica: int = option(1000, "One worker runs for each this many waiting messages.", ge=1)
    wake_interval: Duration = option("1m", "At zero, how long until a pod starts to look for messages.")

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.min_replicas > self.max_replicas:
            raise ValueError("minReplicas must not be above maxReplicas")
        if not 1 <= self.wake_interval <= 86_400:
            raise ValueError("wakeInterval must be from 1s to 24h")
        return self


class FlowSpec(KubernetesSettings):
    """A flow of tasks, and how to run it."""

    flow: FlowSettings = required("The flow, exactly as under the `flow` key of a flow file.")
    config: AppConfig = option({}, "The app config: retry, cache, servers and telemetry.")
    replicas: int = option(1, "How many worker pods run the flow.", ge=0, le=10_000)
    autoscaling: Autoscaling | None = option(None, "Follows the backlog, and then `replicas` is ignored.")
    suspend: bool = option(False, "Stops all workers, and keeps `replicas` for when they resume.")
    run_as: Literal["Deployment", "Job"] = option(
        "Deployment", "Job runs a flow whose one source is `generate` as a Job (`count`) or a CronJob (`cron`)."
    )
    resources_from: list[ResourceSource] = option(
        [], "ConfigMaps that hold scripts, schemas and other resources.", max_length=MAX_RESOURCE_SOURCES
    )
    credentials: list[CredentialsSource] = option([], "Secrets that hold credentials files.", max_length=64)
    state_id: str | None = option(
        None,
        "The identity that state is kept under, instead of <namespace>/<name>. It keeps state through a rename.",
        min_length=1,
        max_length=253,
    )
    keep_state: bool = option(True, "Whether stream cursors and the cache outlive the Flow.")
    worker: WorkerSettings = option({}, "Settings of the worker pods.")

    @field_validator("config")
    @classmethod
    def _store_outlives_a_pod(cls, config: AppConfig) -> AppConfig:
        if config.cache.enabled and config.cache.type == "sqlite":
            raise ValueError(
                "a Flow cannot have 'cache.type: sqlite', since its pods share no file and a new pod would lose the "
                "state. Use configmap or nats; on a laptop, run the Flow with --state FILE"
            )
        return config


class ReportedProblem(BaseModel, frozen=True, defer_build=True):
    task: str  # empty for the flow as a whole
    reason: str = Field(max_length=256)
    message: str


class PodReport(BaseModel, frozen=True, defer_build=True):
    """What a worker tells the operator. Older workers send only `problems`, and no report while they have none."""

    version: Literal[1] = 1
    problems: list[ReportedProblem] = Field(max_length=MOST_PROBLEMS)
    # What its tasks warn of, though they work.
    warnings: list[str] = Field([], max_length=MOST_PROBLEMS)
    # Why the flow is not delivering: Failing, DeadLettering, Stalled or CannotConnect. None while it is healthy.
    unhealthy: ReportedProblem | None = None
    # Of the whole flow, so each replica sees about the same. None if it cannot be measured.
    backlog: int | None = Field(None, ge=0, lt=2**63)
    # By how much the backlog swings in the ordinary course of work.
    backlog_noise: int = Field(0, ge=0)
    # In Unix seconds. None until this container has delivered a message.
    last_success: int | None = Field(None, ge=0, lt=2**35)
    # Whether that success was a scheduled run, which the status shows at once.
    scheduled: bool = False
    # None unless the flow has sources that autoscaling follows, and each can measure its backlog.
    work: Work | None = None
    # Of the largest Kafka topic that it reads.
    partitions: int | None = Field(None, ge=1)


def backlog_has_moved(old: int | None, new: int | None, noise: int = 0) -> bool:
    """Whether it has halved or doubled, appeared or gone, which is worth a write."""
    if old is None or new is None:
        return old != new
    return abs(new - old) > noise and max(old, new) >= 2 * min(old, new)


class Condition(KubernetesSettings):
    """One aspect of a Flow's state."""

    type: str = required("The aspect, such as Ready.")
    status: Literal["True", "False", "Unknown"] = required("Whether it holds.")
    reason: str = required("Why, in one word.")
    message: str = required("Why, in full.")
    observed_generation: int = required("The metadata.generation that this describes.")
    last_transition_time: str = required("When the status last changed.")


class WriteTimes(KubernetesSettings):
    """When the operator last changed the fields that it writes sparingly."""

    backlog: str | None = option(None, "Of status.backlog.")
    last_success_time: str | None = option(None, "Of status.lastSuccessTime.")


class StoreStatus(KubernetesSettings):
    """A store, and how a pod logs in to it."""

    cache: Passed = required("The `cache` section of an app config, with no login in its url.")
    credentials: CredentialsSource | None = option(None, "The Secret that holds its `credentials_path`.")


class UpgradeStatus(KubernetesSettings):
    """How far a Flow is with a new worker image or new defaults."""

    phase: Literal["Waiting", "Upgrading", "Failed"] = required("Failed halts the rollout to other Flows.")
    message: str = required("What it waits for, or what went wrong.")


class AutoscalingStatus(KubernetesSettings):
    """The last decision of autoscaling."""

    replicas: int = required("How many workers are wanted.")
    settings: Autoscaling = required("The latest spec.autoscaling that passed its checks.")
    idle_since: str | None = option(None, "At zero, when a worker last found nothing to do.")
    looking_since: str | None = option(None, "When a pod was started to look for messages, while it looks.")
    surplus_since: str | None = option(None, "Since when the backlog has asked for fewer workers.")


class LastRun(KubernetesSettings):
    """The Job that ended last."""

    job: str = required("Its name.")
    finished_at: str = required("When it ended.")
    failure: str | None = option(None, "Why it failed, if it did.")


class Runs(KubernetesSettings):
    """What is remembered of a Flow's Jobs, which may be deleted at any time."""

    cron_job: str | None = option(None, "The name of the CronJob.")
    schedule: str | None = option(None, "Its schedule and time zone.")
    due_time: str | None = option(None, "The first scheduled time since the last success.")
    completed: str | None = option(None, "A hash of the flow whose count is done.")
    last: LastRun | None = option(None, "The Job that ended last.")


class FlowStatus(KubernetesSettings):
    """What the operator last saw."""

    observed_generation: int | None = option(None, "The metadata.generation that this describes.")
    conditions: list[Condition] = option(
        [], "Ready: every worker runs the current spec and is ready; Degraded: something needs attention."
    )
    health: str | None = option(None, "Healthy, Degraded, Starting (no worker is ready yet) or Stopped.")
    reason: str | None = option(None, "The reason of Degraded while that is True, and else of Ready.")
    affected_replicas: int | None = option(None, "The worker pods that Degraded is about.")
    backlog: int | None = option(None, "About how many messages wait at the sources, if that can be measured.")
    last_success_time: str | None = option(None, "When a message was last delivered. It lags on a busy flow.")
    last_written: WriteTimes | None = option(None, "When those two were last changed.")
    runs: Runs | None = option(None, "With `runAs: Job`, how its Jobs have fared.")
    revision: str | None = option(None, "The latest revision that was rolled out in full.")
    target_revision: str | None = option(None, "The latest revision that passed its checks.")
    replicas: int = option(0, "Worker pods of any revision.")
    ready_replicas: int = option(0, "Those that are ready.")
    autoscaling: AutoscalingStatus | None = option(None, "The last decision of spec.autoscaling.")
    selector: str | None = option(None, "The label selector of the worker pods.")
    address: str | None = option(None, "Where the flow answers inside the cluster, if it serves.")
    source: str | None = option(None, "The types of the flow's sources.")
    store: StoreStatus | None = option(None, "Where the flow keeps its state.")
    next_store: StoreStatus | None = option(None, "The operator's present store, while the Flow keeps an earlier one.")
    upgrade: UpgradeStatus | None = option(None, "Set until the Flow runs the operator's present image and defaults.")
    warnings: list[str] | None = option(None, "What `flowgen lint` would warn of, and what the workers warn of.")
