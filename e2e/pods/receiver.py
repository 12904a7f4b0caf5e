"""Runs in a pod. Keeps each JSON body posted to /lines, and returns them all on GET."""

import asyncio

from aiohttp import web

lines = []
stopped = asyncio.Event()  # ends a steady load
gate = asyncio.Event()  # once opened, it stays open


async def keep(request):
    lines.append(await request.json())
    return web.json_response({})


async def show(request):
    return web.json_response(lines)


async def stop(request):
    stopped.set()
    return web.json_response({})


async def wait_for_stop(request):
    await stopped.wait()
    stopped.clear()
    return web.json_response({})


async def open_gate(request):
    gate.set()
    return web.json_response({})


async def pass_gate(request):
    await gate.wait()
    return web.json_response({})


app = web.Application()
app.add_routes([web.post("/gate", open_gate), web.get("/gate", pass_gate)])
app.add_routes(
    [web.post("/lines", keep), web.get("/lines", show), web.post("/stop", stop), web.get("/stop", wait_for_stop)]
)
web.run_app(app, port=8000)
