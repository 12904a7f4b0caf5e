"""A slow stand-in for an API of past orders: python3 history_api.py PORT

GET /orders?day=2026-01-05 gives the orders of that day.
"""

import contextlib
import json
import sys
import time
from datetime import date
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            day = date.fromisoformat(dict(parse_qsl(urlsplit(self.path).query)).get("day", ""))
        except ValueError:
            self.send_error(400, "try /orders?day=2026-01-05")
            return
        time.sleep(0.1)
        orders = [{"id": f"{day:%Y%m%d}-{n}", "day": str(day), "cents": 100 * n + day.day} for n in (1, 2, 3)]
        print(f"API: sent {day}", flush=True)
        with contextlib.suppress(ConnectionError):  # the worker was killed meanwhile
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(orders).encode())

    def log_message(self, *_):
        pass


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
