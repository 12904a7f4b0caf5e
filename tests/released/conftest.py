import pytest

from tests.released.releases import releases
from tests.support.kafka import kafka
from tests.support.servers import control_plane

__all__ = ["control_plane", "kafka"]


@pytest.fixture(params=releases(), ids=lambda release: release.name)
def release(request):
    return request.param
