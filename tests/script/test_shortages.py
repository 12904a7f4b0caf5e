"""Scripts in a process that is short of address space."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

PRELUDE = """
import asyncio, resource, threading, psutil, pytest
from flowgen._rhai import Program
from flowgen.errors import is_shortage
from flowgen.tasks.script.config import Limits
from flowgen.api import Threads

def leave(mib):
    limit = resource.RLIM_INFINITY if mib is None else psutil.Process().memory_info().vms + mib * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.RLIM_INFINITY))

def run(program, host=None):
    events, _, _, error = program.run(None, None, None, host)
    return error or events[0][0]
"""
NESTED = "let a = [0]; for i in 0..{} {{ a += [[a.pop()]]; }} let copy = a; 1"


def in_a_process(code):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_many_runs_at_once_need_little_address_space():
    in_a_process("""
        program = Program('ctx.cache.get("k")', Limits())
        started, inside, results = threading.Barrier(33), threading.Barrier(32), []

        class Host:
            def get(self, key):
                inside.wait(20)
                return key

        def serve():
            started.wait()
            started.wait()
            results.append(run(program, Host()))

        threads = [threading.Thread(target=serve) for _ in range(32)]
        for thread in threads:
            thread.start()
        started.wait()
        leave(256)
        started.wait()
        for thread in threads:
            thread.join()
        assert results == [b'"k"'] * 32
    """)


@pytest.mark.parametrize(
    ("code", "mib"),
    [
        ("1", 1),
        ("try { " + NESTED.format(200_000) + " } catch {} 1", 40),
        ('render("{{a}}", #{a: 1}).len', 6),
    ],
)
def test_a_refused_stack_is_a_shortage_and_the_next_run_works(code, mib):
    in_a_process(f"""
        program = Program({code!r}, Limits())
        leave({mib})
        with pytest.raises(MemoryError, match="stack") as raised:
            run(program)
        assert is_shortage(raised.value)
        leave(None)
        assert run(program) == b"1"
    """)


def test_a_refused_stack_is_not_a_compile_error():
    in_a_process("""
        limits = Limits()
        leave(8)
        with pytest.raises(MemoryError, match="stack"):
            Program("1", limits)
    """)


@pytest.mark.parametrize(
    "code",
    [
        NESTED.format(1_000_000),
        "let a = [0]; for i in 0..150000 { a += [#{a: a.pop()}]; } let copy = a; 1",
        "let a = [0]; for i in 0..300000 { let inner = a.pop(); a += [|| inner]; } 1",
    ],
)
def test_the_stack_grows_with_deeply_nested_values(code):
    in_a_process(f"assert run(Program({code!r}, Limits(max_operations=10**9))) == b'1'")


def test_jobs_share_the_threads_that_could_be_started():
    in_a_process("""
        async def main():
            threads = Threads("script")
            leave(1)
            with pytest.raises(RuntimeError) as raised:
                await threads.run(threading.get_ident)
            assert is_shortage(raised.value)
            leave(None)
            first = await threads.run(threading.get_ident)
            leave(1)
            assert await asyncio.gather(*(threads.run(threading.get_ident) for _ in range(8))) == [first] * 8

        asyncio.run(main())
    """)
