"""What a flow file says of a plugin, as far as it can be checked without importing it."""

from typing import Annotated, Any

from flowgen.api import VERBATIM, ProcessorConfig, RedeliveringConfig, option, required


class PluginConfig(ProcessorConfig, RedeliveringConfig):
    """Runs a source or a processor from an installed package.

    The plugin's own fields go under `config`. Those that the engine sees to stand beside `type`, and each applies only
    if the plugin is of the kind that has it. See [Plugins](../writing/plugins.md).
    """

    max_in_flight: int | None = option(
        None, "Events handled at a time, or a source's unacknowledged messages.", ge=1, le=1_000_000
    )
    type: Annotated[str, VERBATIM] = required(
        "The plugin's name in the entry point group flowgen.tasks.", min_length=1, max_length=128
    )
    config: Annotated[dict[str, Any], VERBATIM] = option({}, "The plugin's own fields, which its model checks.")
