"""The app config: what all flows of a worker share."""

from collections.abc import Mapping
from typing import Any, Literal

from flowgen.api import Retry
from flowgen.observability.telemetry import TelemetrySettings
from flowgen.serving.config import (
    GatewaySettings,
    HealthSettings,
    HttpServerSettings,
    McpServerSettings,
    ServerSettings,
)
from flowgen.settings import Duration, Renamed, Settings, option
from flowgen.store.config import CacheSettings, FilesSettings, FlowFilesSettings

# These keys may differ among the Flows that one worker runs.
PER_FLOW_KEYS = ("retry", "script_returns", "shutdown_timeout")


class CredentialsSettings(Settings):
    """Where credentials files are."""

    path: str | None = option(None, "The folder under which a relative `credentials_path` is found.")


class AppConfig(Settings):
    """Settings of the worker."""

    renamed = dict.fromkeys(("event_buffer_size", "web", "ai_budget"), Renamed())

    flows: FlowFilesSettings = option({}, "Where `flowgen --config` finds its flows.")
    resources: FilesSettings = option({}, "Where resources come from.")
    credentials: CredentialsSettings = option({}, "Where credentials files are.")
    cache: CacheSettings = option({}, "Where cursors, leases and `ctx.cache` are kept.")
    retry: Retry = option({}, "The retry settings of tasks that have none.")
    script_returns: Literal["data", "events"] = option("data", "The `returns` of scripts that set none.")
    host: str = option("127.0.0.1", "The address that listeners bind; 0.0.0.0 in a pod.")
    http_server: HttpServerSettings = option({}, "The listener for http_endpoint tasks.")
    mcp_server: McpServerSettings = option({}, "The listener for MCP tools, resources and prompts.")
    ai_gateway: GatewaySettings = option({}, "The listener for llm_proxy tasks.")
    health: HealthSettings | None = option(None, "The listener for /livez, /readyz and /metrics; always on in a pod.")
    telemetry: TelemetrySettings | None = option(None, "Sends OpenTelemetry traces.")
    shutdown_timeout: Duration = option("20s", "How long a flow may take to drain when it is stopped.")
    shutdown_delay: Duration = option("0s", "How long listeners keep answering after SIGTERM; 5s in a pod.")
    stay_up: bool = option(False, "Keep running when every source has finished; true in a pod.")

    def servers(self) -> dict[str, ServerSettings]:
        return {section: value for section, value in self if isinstance(value, ServerSettings)}


def merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in overrides.items():
        both_are_maps = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both_are_maps else value
    return result


def environment_overrides(env: Mapping[str, str]) -> dict[str, Any]:
    """`APP_A__B` sets `a.b`. Variables such as APP_NAME, which name no section, belong to something else."""
    overrides: dict[str, Any] = {}
    for name in sorted(env):
        keys = name.removeprefix("APP_").lower().split("__")
        if name.startswith("APP_") and keys[0] in AppConfig.model_fields:
            value: Any = env[name]
            for key in reversed(keys):
                value = {key: value}
            overrides = merged(overrides, value)
    return overrides
