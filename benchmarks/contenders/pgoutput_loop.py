"""Reads a slot with libpq's blocking call, and turns each insert into a map of text. It acknowledges nothing."""

import json
import struct
import sys
from pathlib import Path

import psycopg

length_at = struct.Struct("!I").unpack_from


def main(credentials, slot, publication, *columns):
    login = json.loads(Path(credentials).read_text())
    login["user"], login["dbname"] = login.pop("username"), login.pop("database")
    connection = psycopg.connect(**login, replication="database", autocommit=True)
    options = f"(proto_version '1', publication_names '{publication}')"
    connection.pgconn.exec_(f"START_REPLICATION SLOT {slot} LOGICAL 0/0 {options}".encode())
    take, count = connection.pgconn.get_copy_data, 0
    while True:
        message = bytes(take(0)[1])
        if message[0] != ord("w") or message[25] != ord("I"):
            continue
        row, at = {}, 33
        for name in columns:
            if message[at] == 116:
                start = at + 5
                at = start + length_at(message, at + 1)[0]
                row[name] = message[start:at].decode()
            else:
                row[name] = None
                at += 1
        count += 1
        if count % 1000 == 0:
            print("results: 1000", flush=True)


main(*sys.argv[1:])
