import subprocess
import sys

CODE = """
import sys
from flowgen.clients import lean_imports
lean_imports.import_aiohttp()
import flowgen.tasks.http.endpoint, flowgen.tasks.http.request
assert not {"backports.zstd", "webencodings", "python_multipart"} & sys.modules.keys()
from flowgen.serving.bodies import decompress
assert decompress(bytes.fromhex("28b52ffd200109000037"), "zstd", 1) == b"7"
"""


def test_zstd_is_loaded_for_the_first_body_that_needs_it():
    subprocess.run([sys.executable, "-c", CODE], check=True)
