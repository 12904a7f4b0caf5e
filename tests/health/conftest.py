from tests.nats.conftest import broker

__all__ = ["broker"]
