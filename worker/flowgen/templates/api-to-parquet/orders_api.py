"""A stand-in for an API of orders: python3 orders_api.py PORT

It starts with 1,200 orders. GET /orders gives a page of them, and POST /orders adds one.
"""

import json
import sys
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit


def order(number):
    updated_at = datetime(2026, 1, 1) + timedelta(minutes=number)
    return {"id": number, "cents": 100 + number * 37 % 9900, "updated_at": f"{updated_at.isoformat()}Z"}


ORDERS = [order(number) for number in range(1, 1201)]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        if url.path != "/orders":
            self.answer({"error": "try /orders"}, 404)
            return
        query = dict(parse_qsl(url.query))
        since, after, limit = query.get("updated_since", ""), int(query.get("after", 0)), int(query.get("limit", 100))
        found = [it for it in ORDERS if it["updated_at"] >= since and it["id"] > after]
        page = found[:limit]
        print(f"API: sent {len(page)} of the orders updated since {since}", flush=True)
        self.answer({"data": page, "meta": {"next": page[-1]["id"] if len(found) > limit else None}})

    def do_POST(self):
        ORDERS.append(order(len(ORDERS) + 1))
        self.answer(ORDERS[-1])

    def answer(self, body, status=200):
        content = json.dumps(body).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_request(self, *_):
        """Each handler prints a clearer line of its own."""


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
