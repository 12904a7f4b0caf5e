"""Moves events through a flow's graph: slots, acks, retries and batches.

docs/contributing/architecture.md follows one message.
"""

from flowgen.engine import released_paths

released_paths.install()
