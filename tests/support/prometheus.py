"""A real Prometheus on loopback, and promtool."""

import json
import urllib.error
import urllib.parse
import urllib.request

import yaml

from tests.support.servers import Debian, Process, free_port, require, run

PROMETHEUS = Debian("prometheus")


def promtool(*arguments):
    return run(require("promtool", PROMETHEUS), *arguments)


class Prometheus(Process):
    """Scrapes and evaluates `rules` every second. `targets` maps loopback ports to the labels that their series get."""

    def __init__(self, folder, targets, rules):
        self._port = free_port()
        static = [{"targets": [f"127.0.0.1:{port}"], "labels": labels} for port, labels in targets.items()]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{"job_name": "targets", "static_configs": static}],
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        command = [
            require("prometheus", PROMETHEUS),
            f"--config.file={folder}/prometheus.yaml",
            f"--storage.tsdb.path={folder}/data",
            f"--web.listen-address=127.0.0.1:{self._port}",
        ]
        super().__init__(command, folder / "log", ready=lambda: self._get("/-/ready"))

    def query(self, expression):
        """The series, each as its labels and its value."""
        try:
            found = self.api(f"query?{urllib.parse.urlencode({'query': expression})}")["result"]
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{expression}: {error.read().decode()}") from None
        return [(series["metric"], float(series["value"][1])) for series in found]

    def firing(self):
        return [alert for alert in self.api("alerts")["alerts"] if alert["state"] == "firing"]

    def api(self, path):
        return json.loads(self._get(f"/api/v1/{path}"))["data"]

    def _get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self._port}{path}", timeout=10) as answer:
            return answer.read()
