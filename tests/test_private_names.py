"""The private names of libraries that we use. A library may drop one in any release, and some would go unnoticed:
setting an attribute that nothing reads any more, or overriding a method that nothing calls, raises no error.

To use another, add it to USES, and bound its library in pyproject.toml below the next minor version.
"""

import importlib
import pkgutil
import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from flowgen.cli.init import TEMPLATES
from tests.support.private_names import borrowed_by, names_of
from tools.programs import ROOT

# For each library and package of ours: the module or class that has the names, and the names.
# Undocumented names without an underscore belong here too.
USES = {
    ("nats-py", "flowgen.clients"): {
        "nats.aio.client:Client": """
            _auth_configured _build_message _current_server _err _pending _pending_data_size _process_connect_init
            _process_err _process_op_err _public_nkey _reconnection_task_future _resp_map _server_info _signature_cb
            _tls_required _transport _user_jwt_cb options
        """,
        "nats.aio.client:Srv": "uri url_credentials",
        "nats.aio.transport:TcpTransport": "_io_writer",
    },
    ("nats-py", "flowgen.tasks.nats"): {
        "nats.aio.client:Client": "_process_msg _ps _transport",
        "nats.aio.transport:WebSocketTransport": "drain write",
        "nats.protocol.parser:Parser": "buf nc parse reset",
    },
    ("aiokafka", "flowgen.tasks.kafka"): {
        "aiokafka:AIOKafkaProducer": "_closed _message_accumulator _request_timeout_ms _sender _txn_manager",
        "aiokafka:AIOKafkaConsumer": "_client _closed _coordinator _fetcher _group_id",
        "aiokafka.client": "ConnectionGroup",
        "aiokafka.client:AIOKafkaClient": """
            _bootstrap_servers _conns _get_conn _get_conn_lock_value _md_update_fut _metadata_update _sasl_mechanism
            _sasl_oauth_token_provider _sasl_plain_password _sasl_plain_username _security_protocol _ssl_context
            _wait_on_metadata
        """,
        "aiokafka.cluster:ClusterMetadata": "failed_update update_metadata",
        "aiokafka.conn:OAuthAuthenticator": "_sasl_oauth_token_provider step",
        "aiokafka.consumer.fetcher:Fetcher": "_fetch_task _pending_tasks _records",
        "aiokafka.consumer.fetcher:FetchResult": "_partition_records",
        "aiokafka.consumer.fetcher:PartitionRecords": "_consumer_record",
        "aiokafka.consumer.group_coordinator:GroupCoordinator": """
            _commit_refresh_task _coordination_task _do_commit_offsets _heartbeat_task _maybe_leave_group _send_req
            coordinator_dead ensure_coordinator_known generation
        """,
        "aiokafka.errors": "kafka_errors",
        "aiokafka.producer.message_accumulator:MessageAccumulator": "_compression_type",
        "aiokafka.producer.sender:Sender": "sender_task",
        "aiokafka.producer.transaction_manager:TransactionManager": "producer_epoch producer_id",
    },
    ("aiohttp", "flowgen.serving"): {
        "aiohttp.web:RequestHandler": "_loop _messages _request_count _waiter",
        "aiohttp.web:TCPSite": "_backlog _host _port _runner _server",
        "aiohttp.web:StreamResponse": "force_close keep_alive prepare write_eof",
        "aiohttp.streams": "EMPTY_PAYLOAD",
    },
    ("pymongo", "flowgen.tasks.mongodb"): {
        "pymongo.change_stream:ChangeStream": "_cursor",
        "pymongo.command_cursor:CommandCursor": "_has_next",
    },
    ("fsspec", "flowgen.tasks.object_store"): {"fsspec.caching:BlockCache": "_fetch _fetch_block_cached"},
    ("openpyxl", "flowgen.tasks.object_store"): {
        "openpyxl.worksheet": "_reader",
        "openpyxl.worksheet._reader:WorkSheetParser": "parse_row row_dimensions",
    },
    ("adlfs", "flowgen.tasks.object_store"): {"adlfs:AzureBlobFileSystem": "_strip_protocol"},
    ("google-cloud-bigquery", "flowgen.tasks.bigquery"): {"google.cloud.bigquery:Client": "_connection"},
    ("google-cloud-core", "flowgen.tasks.bigquery"): {"google.cloud._http:JSONConnection": "api_request"},
    ("pymssql", "flowgen.tasks.mssql"): {
        "pymssql": "_mssql",
        "pymssql._mssql": """
            BINARY DATETIME DECIMAL MSSQLDatabaseException MSSQLException NUMBER ROW_FORMAT_TUPLE STRING connect
            login_timeout set_wait_callback
        """,
    },
}
LIBRARIES = sorted({library for library, _ in USES})


@pytest.mark.parametrize("library", LIBRARIES)
def test_the_library_still_has_the_names(library):
    gone = [
        f"{owner}.{name}, which {user} uses"
        for (used, user), owners in USES.items()
        if used == library
        for owner, names in owners.items()
        for name in sorted(set(names.split()) - names_of(pkgutil.resolve_name(owner)))
    ]
    assert not gone, f"{library} {version(library)} has no " + "; no ".join(gone)


@pytest.mark.parametrize("library", LIBRARIES)
def test_no_later_minor_version_than_the_tested_one_can_be_installed(library):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    bounds = [found.specifier for group in groups for found in map(Requirement, group) if found.name == library]
    tested = Version(version(library))
    assert bounds, f"pyproject.toml does not name {library}"
    for bound in bounds:
        assert tested in bound
        assert f"{tested.major}.{tested.minor + 1}" not in bound


def test_the_source_uses_no_private_name_that_is_not_listed():
    unlisted = {}
    for folder in (ROOT / "worker", ROOT / "operator"):
        for path in folder.glob("flowgen*/**/[!_]*.py"):
            if path.is_relative_to(TEMPLATES):  # these files are copied for users, and never imported
                continue
            module = ".".join(path.relative_to(folder).with_suffix("").parts)
            lists = [
                names for (_, user), owners in USES.items() if module.startswith(user) for names in owners.values()
            ]
            if names := borrowed_by(importlib.import_module(module)) - set(" ".join(lists).split()):
                unlisted[module] = sorted(names)
    assert not unlisted, f"add these to USES: {unlisted}"


def test_each_way_to_use_a_private_name_is_found(tmp_path, monkeypatch):
    (tmp_path / "flowgen_sample.py").write_text(
        "from nats.aio.client import Client\n"
        "from pymssql._mssql import STRING\n"
        "class Mine(Client):\n"
        "    def _process_pong(self):\n"
        "        self._tls_required = self._mine = True\n"
        "def use(mine, other):\n"
        "    return mine._mine, other._read, getattr(other, '_by_text'), other._replace()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("tests.support.private_names._OURS", ("flowgen_sample",))
    found = borrowed_by(importlib.import_module("flowgen_sample"))
    assert found == {"_mssql", "_process_pong", "_tls_required", "_read", "_by_text"}
