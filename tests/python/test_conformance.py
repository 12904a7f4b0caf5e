import pytest

from flowgen.conformance import ProcessorConformance
from tests.conformance.test_built_in_processors import Numbers
from tests.python.harness import MODES


class Function(Numbers):
    def __init__(self, run_in):
        self.run_in = run_in

    def fields(self):
        return {"code": "def process(event):\n    assert event.data != 'bad'\n    return event", "run_in": self.run_in}

    def bad_input(self):
        return "bad"


class TestPython(ProcessorConformance):
    task_type = "python"

    @pytest.fixture(params=MODES)
    def service(self, request):
        return Function(request.param)
