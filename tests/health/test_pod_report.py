import asyncio
import itertools

from flowgen.api.context import Problem
from flowgen.errors import PermanentError
from flowgen.runtime.pod_report import PodReports
from tests.health.support import after, refuse, watched
from tests.support.flows import running

CHAIN = [{"feed": {"name": "in"}}, {"probe": {"name": "sink"}}]


class Writes(list):
    """The reports that would be written, each with its second."""

    def __init__(self, flow):
        self.flow, self.reports, self.clock = flow, PodReports(), itertools.count(1000)

    async def during(self, seconds, send=(), backlogs=(0,)):
        before = len(self)
        for backlog in itertools.islice(itertools.cycle(backlogs), seconds):
            self.flow["in"].backlog = lambda backlog=backlog: backlog
            await asyncio.gather(*map(self.flow["in"].send, send))
            after(self.flow, 1)
            now = next(self.clock)
            if watched(self.flow).health.last_success and send == [0]:
                watched(self.flow).health.last_success = now
            report = self.reports.current(now, self.flow.worker.problems(), [watched(self.flow)])
            if not self or report != self[-1][1]:
                self.append((now, report))
        return self[before:]


async def test_an_idle_flow_reports_once_and_a_steady_one_every_ten_minutes():
    async with running(CHAIN) as flow:
        writes = Writes(flow)
        assert len(await writes.during(2000)) == 1
        steady = await writes.during(1900, send=[0], backlogs=[0, 3, 90, 1, 200])
        assert [second - steady[0][0] for second, _ in steady] == [0, 600, 1200, 1800]


async def test_a_backlog_is_reported_when_it_has_doubled_and_at_most_twice_a_minute():
    async with running(CHAIN) as flow:
        writes = Writes(flow)
        growing = await writes.during(200, backlogs=range(1000, 10**6, 100))
        assert [report.backlog for _, report in growing] == [1000, 4000, 8000, 16000]
        assert [report.backlog for _, report in await writes.during(60, backlogs=[None])] == [None]


async def test_a_change_of_health_is_reported_at_once_and_new_wording_seldom():
    async with running(CHAIN) as flow:
        writes, numbers = Writes(flow), itertools.count()
        await writes.during(1, send=[0])
        flow["sink"].behave = lambda event: refuse(PermanentError(f"row {next(numbers)}"), lambda _: event.data)(event)
        failing = await writes.during(100, send=[1])
        assert [(report.unhealthy.reason, report.unhealthy.task) for _, report in failing] == [("Failing", "sink")] * 2
        ((second, report),) = await writes.during(15, send=[0])
        assert (report.unhealthy, report.last_success) == (None, second)


async def test_a_problem_is_reported_only_once_it_has_lasted():
    async with running(CHAIN) as flow:
        writes = Writes(flow)
        await writes.during(1)
        flow["in"].context.report("CursorNotSaved", "the store is full")
        assert not await writes.during(5)
        ((_, report),) = await writes.during(5)
        assert [Problem(**dict(item)) for item in report.problems] == flow.worker.problems()


async def test_a_secret_that_an_error_quotes_stays_out_of_the_report():
    async with running(CHAIN) as flow:
        flow["sink"].behave = refuse(PermanentError('cannot use {"user": "ada", "password": "hunter22"}'))
        *_, (_, report) = await Writes(flow).during(15, send=[1])
        assert report.unhealthy.message == 'Messages fail: cannot use {"user": "ada", "password": ***}'
