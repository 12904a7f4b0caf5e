"""Runs in a pod. Posts numbered bodies until the receiver is told to stop, and prints the outcome of each.

Half of its callers keep their connections and half open one per request. None tries a request twice.
"""

import asyncio
import json
import sys

import aiohttp

outcomes = []


async def call(keep_alive, stopped):
    connector = aiohttp.TCPConnector(force_close=not keep_alive, ttl_dns_cache=None)
    # So that an address that has gone can be told from a request that hangs.
    timeout = aiohttp.ClientTimeout(total=40, sock_connect=10)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        while not stopped.done():
            number = len(outcomes)
            outcomes.append(None)
            try:
                async with session.post(sys.argv[1], json={"n": number}) as response:
                    await response.read()
                    outcomes[number] = response.status
            except (aiohttp.ClientError, TimeoutError) as error:
                outcomes[number] = repr(error)
            await asyncio.sleep(0.04)


async def main():
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=280)) as session:
        stopped = asyncio.ensure_future(session.get("http://127.0.0.1:8000/stop"))
        await asyncio.gather(*(call(caller % 2, stopped) for caller in range(4)))
    print(json.dumps(outcomes))


asyncio.run(main())
