"""The page, in a real browser."""

import asyncio
import itertools
import re
import signal

import aiohttp
from playwright.async_api import expect

from flowgen.errors import PermanentError, TransientError
from tests.live_view.twelve_flows import BROKEN, FAILING, FINISHED, PREFIX, twelve_flows
from tests.live_view.viewing import DESKTOP, FEED, PHONE, address_of, card, fact, probe, script, viewed
from tests.support.browser import opened
from tests.support.flows import WorkerProcess, eventually
from tests.support.servers import free_port

MARKUP = "<img src=x onerror=document.title=1><b id=injected>bold</b>"
TICK = {"generate": {"name": "tick", "interval": "20ms"}}


async def test_a_branching_flow_is_drawn_with_its_figures_and_bottleneck(busy, tmp_path):
    tasks = [probe("fast"), probe("slow", "in", max_in_flight=3), probe("merge", "fast", "slow")]
    async with busy(tasks) as flow, opened(flow.health, tmp_path) as page:
        await expect(card(page, "merge").locator(".figure b").first).to_have_text(re.compile("^[1-9]"))
        await expect(page.locator(".edge")).to_have_count(4)
        flow["in"].backlog = lambda: 12
        await expect(fact(page, "Backlog")).to_have_text("12")
        boxes = {name: await card(page, name).bounding_box() for name in ("in", "fast", "slow", "merge")}
        assert boxes["in"]["y"] < boxes["fast"]["y"] == boxes["slow"]["y"] < boxes["merge"]["y"]
        for one, other in itertools.combinations(boxes.values(), 2):
            assert abs(one["x"] - other["x"]) >= one["width"] or abs(one["y"] - other["y"]) >= one["height"]

        gate = flow["slow"].stall()
        await expect(card(page, "slow")).to_contain_text("3/3")
        await expect(page.locator(".bottleneck")).to_have_attribute("data-task", "slow")
        gate.set()
        await flow.stop()
        await expect(page.get_by_role("status")).to_have_text("The worker does not answer")
        await expect(page.locator("#state")).to_have_text("Unknown")
        assert all(url.startswith(flow.health) for url in page.requests)


async def test_markup_in_events_and_errors_shows_as_text(busy, logs, tmp_path):
    def fail_once(event):
        flow["sink"].behave = lambda event: flow["sink"].output(event, event.payload, subject=MARKUP)
        raise TransientError(MARKUP)

    data = {MARKUP: MARKUP, "id": 12345678901234567891}
    async with busy([probe("sink")], data) as flow, opened(flow.health, tmp_path) as page:
        flow["sink"].behave = fail_once
        await expect(card(page, "sink")).to_contain_text(MARKUP)
        await expect(card(page, "sink").locator(".totals")).to_contain_text("1 retry")
        await card(page, "sink").click()
        await page.get_by_role("button", name="Failed events (1)").click()
        await expect(page.locator("#events .quoted")).to_have_text(MARKUP)
        await expect(page.locator("#events summary")).to_contain_text("attempt 1 failed, and was retried")
        assert await page.locator("img, #injected").count() == 0
        await page.get_by_role("button", name="Sample").click()
        event = page.locator("#events li").first
        await expect(event).to_contain_text(f'"{MARKUP}": "{MARKUP}"')
        await expect(event).to_contain_text("12345678901234567891")
        await expect(event.locator("summary")).to_contain_text(MARKUP)
        await expect(page.locator("#error")).to_have_text(f"Last error: {MARKUP}")
        assert await page.locator("img, #injected").count() == 0

        await page.get_by_role("button", name="Pause").click()
        await expect(page.get_by_role("button", name="Resume")).to_be_visible()


async def test_events_that_failed_before_the_page_opened_are_shown_short_and_masked(logs, tmp_path):
    def refuse(event):
        raise PermanentError(f"order {event.data['order']} with {event.meta['headers']['X-Password']}" + "!" * 200_000)

    meta = {"headers": {"X-Password": "hunter2-horse"}, "query": {"token": "t0k3n-abc"}, "trace": "m" * 2**21}
    async with viewed([FEED, probe("sink")], identity="orders") as flow:
        flow["sink"].behave = refuse
        for order in (1, 2):
            await flow["in"].send({"order": order}, meta=dict(meta))
        async with opened(flow.health, tmp_path) as page:
            await card(page, "sink").click()
            await page.get_by_role("button", name="Failed events (2)").click()
            await expect(page.locator("#tapped")).to_have_text("orders sink")
            await expect(page.locator("#events .data")).to_have_text(['{ "order": 2 }', '{ "order": 1 }'])
            await expect(page.locator("#events .quoted").first).to_contain_text("order 2 with ***!!!")
            text = await page.locator("body").text_content()
            assert '"X-Password": "***"' in text
            assert ("hunter2" in text, "t0k3n" in text, len(text) < 20_000) == (False, False, True)

            await page.get_by_role("button", name="Close").click()
            await expect(page.locator("#panel")).to_be_hidden()


async def test_counts_tell_filtered_and_refused_from_idle_and_only_arrows_that_carry_events_move(logs, tmp_path):
    (tmp_path / "login.json").write_text('{"bearer_auth": "right-token"}')
    tasks = [
        TICK,
        script("nothing", "()"),
        script("all", "event.data", "tick"),
        {"http_endpoint": {"name": "door", "endpoint": "/", "method": "POST", "credentials_path": "login.json"}},
        probe("merge", "nothing", "all", "door"),
    ]
    async with viewed(tasks, credentials=tmp_path) as flow, opened(flow.health, tmp_path) as page:
        for _ in range(3):
            async with aiohttp.request("POST", flow.url("/"), json={}) as answer:
                assert answer.status == 401
        await expect(card(page, "door")).to_contain_text("3 refused (401)")
        await expect(fact(page, "Refused")).to_have_text("3")
        await expect(card(page, "nothing").locator(".totals")).to_have_text(re.compile(r"^(\d+) in0 out\1 filtered$"))
        await expect(fact(page, "Delivered")).to_have_text(re.compile("^[1-9]"))
        await expect(fact(page, "Last success")).to_have_text(re.compile(r"^\d+ s ago$"))
        await expect(page.locator(".edge.moving")).to_have_count(3)
        await expect(page.locator(".edge.moving[data-to=merge]")).to_have_attribute("data-from", "all")


async def test_the_page_stays_live_in_many_tabs_and_says_when_the_worker_is_frozen(tmp_path):
    with WorkerProcess(tmp_path, [TICK, script("pass", "event.data")]) as worker:
        address = f"{await address_of(worker)}/#flow=flow&task=pass"
        async with opened(address, tmp_path) as page:
            for _ in range(6):
                async with page.expect_popup() as popup:
                    await page.evaluate("address => { open(address) }", address)
                await expect((await popup.value).locator("#events li").first).to_be_visible()
            delivered = await fact(page, "Delivered").text_content()
            await expect(fact(page, "Delivered")).not_to_have_text(delivered)
            await expect(page.get_by_role("status")).to_have_text("Live")

            worker.process.send_signal(signal.SIGSTOP)
            await expect(page.get_by_role("status")).to_have_text("The worker does not answer")
            await expect(page.locator("#stale")).to_contain_text(re.compile(r"as it was \d+ s ago"))
            await expect(page.locator("#state")).to_have_text("Unknown")
            await expect(card(page, "pass").locator(".figure b")).to_have_text(["\N{EN DASH}"] * 3)
            await expect(page.locator(".edge.moving")).to_have_count(0)
            worker.process.send_signal(signal.SIGCONT)
            await expect(page.locator("#state")).to_have_text("Running")
            await expect(page.locator("#stale")).to_be_hidden()


async def test_the_page_outlives_each_kind_of_edit_and_says_what_became_of_it(tmp_path):
    tasks = [TICK, script("first", "let = ;")]
    with WorkerProcess(tmp_path, tasks, {"http_server": {"port": 0}}, arguments=["--watch"]) as worker:
        good = worker.file.read_text().replace("let = ;", "event.data")
        async with opened(await address_of(worker), tmp_path) as page:
            notices, state = page.get_by_role("alert"), page.locator("#state")
            await expect(notices).to_contain_text(re.compile(r"nothing runs.*flow\.yaml:\d+"))
            worker.file.write_text(good)
            await expect(state).to_have_text("Running")
            await expect(notices).to_be_empty()

            worker.file.write_text(good.replace("script:", "scrpit:"))
            await expect(notices).to_contain_text(re.compile("nothing was reloaded.*scrpit"))
            await expect(card(page, "first")).to_be_visible()

            endpoint = "{name: door, endpoint: /, method: GET, credentials_path: missing.json}"
            worker.file.write_text(f"flow: {{tasks: [http_endpoint: {endpoint}, log: {{name: say}}]}}")
            await expect(state).to_have_text("Cannot start")
            await expect(page.locator("#why")).to_contain_text("missing.json")
            await expect(notices).to_be_empty()

            worker.file.write_text(good.replace("name: first", "name: second"))
            await expect(card(page, "second").locator(".figure b").first).to_have_text(re.compile("^[1-9]"))
        assert len(worker.logs("Serving health")) == 1
        assert await worker.terminate() == 0


async def test_a_flow_says_that_it_waits_for_its_store_or_stands_by(logs, nats_server, tmp_path):
    tasks = [TICK, probe("sink")]
    away, shared = (
        {"cache": {"type": "nats", "url": url}} for url in (f"nats://127.0.0.1:{free_port()}", nats_server.url)
    )
    async with viewed(tasks, away, ready=False) as waiting, opened(waiting.health, tmp_path) as page:
        await expect(page.locator("#flow")).to_contain_text("The flow cannot open the store")
        async with viewed(tasks, shared) as leader:
            await eventually(lambda: leader.runner.leading)
            async with viewed(tasks, shared) as standby:
                await page.goto(standby.health)
                await expect(page.locator("#state")).to_have_text("On standby")
                await expect(page.locator("#why")).to_contain_text("holds the lease")


async def test_a_slow_sink_is_marked_when_it_holds_back_a_schedule_or_sits_behind_a_buffer(logs, tmp_path):
    def slow(sink, seconds):
        async def wait(event):
            await asyncio.sleep(seconds)

        sink.behave = wait

    async def fill(source):
        while True:
            await source.inlet.wait_for_room()
            source.send({})

    def buffer(size):
        return {"buffer": {"name": "batch", "size": size}}

    rarely = {"generate": {"name": "tick", "interval": "1s"}}
    async with (
        viewed([TICK, script("quick", "event.data"), probe("sink")]) as scheduled,
        viewed([TICK, buffer(5), probe("sink")]) as both,
        viewed([FEED, buffer(100), probe("sink")]) as buffered,
        viewed([rarely, probe("sink")]) as keeping_up,
        opened(keeping_up.health, tmp_path) as page,
    ):
        for flow, seconds in ((scheduled, 0.3), (both, 1.5), (buffered, 0.3), (keeping_up, 0.1)):
            slow(flow["sink"], seconds)
        feeding = asyncio.create_task(fill(buffered["in"]))
        await expect(fact(page, "Delivered")).to_have_text(re.compile("^[2-9]"))
        await expect(page.locator(".bottleneck")).to_have_count(0)
        for flow in (scheduled, both, buffered):
            await page.goto(flow.health)
            await expect(page.locator(".bottleneck")).to_have_attribute("data-task", "sink")
        feeding.cancel()


async def test_twelve_flows_by_mouse_by_keyboard_and_on_a_phone(tmp_path):
    with twelve_flows(tmp_path) as worker:
        async with opened(await address_of(worker), tmp_path, viewport=DESKTOP) as page:
            await expect(page.locator("#tally")).to_have_text("12 flows, 2 failing")
            await the_list_explains_and_searches(page)
            await the_keyboard_reaches_the_failed_events(page)
            await page.set_viewport_size(PHONE)
            await a_phone_shows_one_thing_at_a_time(page)


async def the_list_explains_and_searches(page):
    names = page.locator("#flows b")
    assert (await names.all_text_contents())[:3] == [BROKEN, FAILING, FINISHED]
    assert await names.evaluate_all("names => names.every(name => name.scrollWidth <= name.clientWidth)")
    for name, state, why in ((BROKEN, "Cannot start", "partner.json"), (FINISHED, "Finished", "nothing more")):
        await page.get_by_role("link", name=name).click()
        await expect(page.locator("#state")).to_have_text(state)
        await expect(page.locator("#why")).to_contain_text(why)
    for words, found in (("JAP sales", f"{PREFIX}japan"), ("http_endpoint", BROKEN), ("failing", FAILING)):
        await page.get_by_role("searchbox").fill(words)
        await expect(names).to_have_text([found])
    await page.get_by_role("searchbox").clear()
    await page.get_by_role("heading", name="Flowgen").click()


async def the_keyboard_reaches_the_failed_events(page):
    async def press(*keys):
        for key in keys:
            await page.keyboard.press(key)

    await press("/", "ArrowDown", "ArrowDown", "Enter")
    await expect(page.locator("#name")).to_be_focused()
    await expect(page.locator("#verdict")).to_contain_text(re.compile("Failing at add_sales.*no territory", re.S))
    await expect(page.locator(".at-fault")).to_have_attribute("data-task", "add_sales_territory_and_owner")
    await page.get_by_role("link", name="See the failed events").press("Enter")
    await expect(page.locator("#tapped")).to_be_focused()
    await page.reload()
    await expect(page.locator("#tapped")).to_have_text(f"{FAILING} add_sales_territory_and_owner")
    await expect(page.locator("#events .data").first).to_contain_text('"api_key": "***"')
    await press("Escape")
    await expect(card(page, "add_sales_territory_and_owner")).to_be_focused()
    await press("Tab", "Enter")
    await expect(page.locator("#tapped")).to_be_focused()
    await press("Tab", "Enter")
    await expect(page.get_by_role("button", name="Resume")).to_be_focused()
    await press("Escape")


async def a_phone_shows_one_thing_at_a_time(page):
    await page.get_by_role("link", name="All flows").click()
    await expect(page.locator("#flow")).to_be_hidden()
    await page.get_by_role("link", name=f"{PREFIX}uk").click()
    await expect(page.locator("#name")).to_have_text(f"{PREFIX}uk")
    for box in [await one.bounding_box() for one in await page.locator(".task").all()]:
        assert 0 <= box["x"] < box["x"] + box["width"] <= PHONE["width"]
    await card(page, "only_enterprise").click()
    await expect(page.get_by_role("button", name="Close")).to_be_in_viewport(ratio=1)
    await page.go_back()
    await card(page, "warehouse").click()
    await expect(page.locator("#events li").first).to_be_in_viewport()
