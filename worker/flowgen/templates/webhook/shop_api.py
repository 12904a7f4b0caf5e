"""A stand-in for the customer, review and shipping systems: python3 shop_api.py PORT

GET /customers/ID looks up a customer. A POST to any path takes an order, and prints it.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CUSTOMERS = {
    "/customers/1": {"name": "Corner Bakery", "blocked": False},
    "/customers/2": {"name": "Late Payers Ltd", "blocked": True},
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path in CUSTOMERS:
            self.answer(200, CUSTOMERS[self.path])
        else:
            self.answer(404, {"error": "no such customer"})

    def do_POST(self):
        order = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(f"{self.path} took order {self.headers['Idempotency-Key']} of {order['customer']['name']}", flush=True)
        self.answer(200, {})

    def answer(self, status, body):
        content = json.dumps(body).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_request(self, *_):
        """Only the orders are printed."""


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
