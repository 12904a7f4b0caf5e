"""A folder of twelve flows with long names that begin alike. One fails, one cannot start and one has finished."""

import yaml

from tests.live_view.viewing import script
from tests.support.flows import FLOWGEN, WorkerProcess

PREFIX = "salesforce-account-changes-to-warehouse-"
FAILING, BROKEN, FINISHED = f"{PREFIX}nordics", "partner-webhooks", "backfill-2025"
_REGIONS = ("americas", "apac", "benelux", "dach", "france", "iberia", "italy", "japan", "uk")
_ACCOUNT = {"account": "A-1042", "country": "NO", "plan": "team", "api_key": "k-51d0c9e2"}


def _tasks(code, **schedule):
    return [
        {"generate": {"name": "changes", "payload": _ACCOUNT, **(schedule or {"interval": "250ms"})}},
        script("add_sales_territory_and_owner", code),
        script("warehouse", "event.data"),
        script("only_enterprise", 'if event.data.plan == "enterprise" { event.data }', "changes"),
        script("notify", "event.data"),
    ]


def twelve_flows(folder):
    endpoint = {"name": "hook", "endpoint": "/", "method": "POST", "credentials_path": "partner.json"}
    flows = {
        **{PREFIX + region: _tasks("event.data") for region in _REGIONS},
        FAILING: _tasks('throw "no territory for the country " + event.data.country'),
        BROKEN: [{"http_endpoint": endpoint}, script("store", "event.data")],
    }
    (others := folder / "others").mkdir()
    for name, tasks in flows.items():
        (others / f"{name}.yaml").write_text(yaml.safe_dump({"flow": {"tasks": tasks}}, sort_keys=False))
    config, program = {"http_server": {"port": 0}}, [*FLOWGEN, "run", str(others)]
    return WorkerProcess(folder, _tasks("event.data", count=3), config, name=FINISHED, program=program)
