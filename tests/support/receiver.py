from flowgen.conformance.harness import receiver
from tests.support.servers import free_port


class Receiver(receiver.Receiver):
    """It has its port before it is started, so that a flow can begin while its sink is down."""

    def __init__(self):
        super().__init__(free_port())
