"""The app config's `telemetry` section."""

from typing import Literal

from flowgen.settings import Renamed, Settings, option


class TelemetryBackend(Settings):
    """Where traces go."""

    renamed = dict.fromkeys(("logs_per_flow", "metrics_per_flow", "port"), Renamed())

    type: Literal["remote", "memory"] = option("remote", "`remote` sends traces over OTLP; `memory` sends none.")
    endpoint: str | None = option(None, "The collector's URL; unset, OTEL_EXPORTER_OTLP_ENDPOINT or localhost.")
    protocol: Literal["grpc", "http"] = option("grpc", "Which form of OTLP it takes.")


class TelemetrySettings(Settings):
    """OpenTelemetry traces."""

    renamed = {"metrics_export_interval": Renamed()}

    enabled: bool = option(True, "Whether to trace.")
    service_name: str = option("flowgen", "The `service.name` of the spans.")
    sample_ratio: float = option(1.0, "The share of messages to trace, of those that come with no trace.", ge=0, le=1)
    backend: TelemetryBackend = option({}, "Where traces go.")

    @property
    def sends_traces(self) -> bool:
        return self.enabled and self.backend.type == "remote"
