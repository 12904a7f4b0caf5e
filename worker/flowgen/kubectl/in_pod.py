"""What the plugin has a pod's Python run. It goes there as text, so it works with any release's image.

It may use only the standard library.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

# The last line on standard error. Without it, a broken connection could pass for success.
ENDED = "flowgen has ended with "
SECONDS_TO_IDLE = 60
_SECONDS_TO_STOP = 20
_CHUNK = 1024 * 1024


def run() -> int:
    """Reads a line with the arguments and the sizes of the files, and then the files. The input's end stops it."""
    sent = sys.stdin.buffer
    order = json.loads(sent.readline())
    folder = tempfile.mkdtemp(prefix="flowgen-")
    try:
        for name, size in order["files"].items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                while left := size - file.tell():
                    if not file.write(sent.read(min(left, _CHUNK))):
                        raise OSError("they arrived only in part")
        command = subprocess.Popen(["flowgen", *order["arguments"]], cwd=folder, stdin=subprocess.DEVNULL)
        threading.Thread(target=_stop_when_abandoned, args=[command], daemon=True).start()
        return command.wait()
    except OSError as error:
        print(f"error: cannot run flowgen with these files in the pod: {error}", file=sys.stderr)
        return 1
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _stop_when_abandoned(command: "subprocess.Popen[bytes]") -> None:
    os.read(0, 1)
    command.terminate()
    time.sleep(_SECONDS_TO_STOP)
    command.kill()


def idle() -> None:
    """Keeps a container up while any other process is in it, and a little longer."""
    quiet = 0
    while quiet < SECONDS_TO_IDLE:
        time.sleep(1)
        quiet = 0 if len(list(Path("/proc").glob("[0-9]*"))) > 1 else quiet + 1


if __name__ == "__main__":
    if sys.argv[1] == "idle":
        idle()
    else:
        print(f"{ENDED}{run()}", file=sys.stderr)
