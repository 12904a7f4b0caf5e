"""The pytest suites that every source and processor must pass. They need the `conformance` extra.

docs/contributing/adding-a-task.md shows how to run them on a task of your own.
"""

import pytest

# It must come before the imports, or a failed assertion would not show its values.
pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in ("harness", "processors", "sources", "suite")))

from flowgen.conformance.processors import ProcessorConformance, Service  # noqa: E402
from flowgen.conformance.sources import SourceConformance  # noqa: E402
from flowgen.conformance.streams import Stream  # noqa: E402

__all__ = ["ProcessorConformance", "Service", "SourceConformance", "Stream"]
