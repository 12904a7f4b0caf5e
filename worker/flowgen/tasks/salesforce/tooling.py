"""salesforce_toolingapi: makes a managed event subscription be as the flow says."""

from flowgen.api import TaskContext
from flowgen.errors import PermanentError
from flowgen.events.event import Event
from flowgen.events.payloads import Json
from flowgen.tasks.salesforce import languages
from flowgen.tasks.salesforce.config import SalesforceToolingConfig
from flowgen.tasks.salesforce.inputs import Input
from flowgen.tasks.salesforce.org import OrgTask, explained

_PATH = "/tooling/sobjects/ManagedEventSubscription"


class SalesforceTooling(OrgTask[SalesforceToolingConfig]):
    def __init__(self, config: SalesforceToolingConfig, context: TaskContext) -> None:
        super().__init__(config, context)
        self._name = Input(config.full_name, "full_name")
        self._label = Input(config.metadata.label, "metadata.label")
        self._topic = Input(config.metadata.topic_name, "metadata.topic_name")

    async def process(self, event: Event) -> Event:
        name, wanted = self._name.name(event), self.config.metadata
        metadata = {
            "label": self._label.text(event),
            "topicName": self._topic.text(event),
            "defaultReplay": wanted.default_replay.upper(),
            "errorRecoveryReplay": wanted.error_recovery_replay.upper(),
            "state": wanted.state.upper(),
        }
        body = {"FullName": name, "Metadata": metadata}
        query = f"SELECT Id FROM ManagedEventSubscription WHERE DeveloperName = {languages.literal(name)}"
        if found := (await self.org.json("GET", "/tooling/query", {"q": query}))["records"]:
            await self.org.json("PATCH", f"{_PATH}/{found[0]['Id']}", body=body)
            result = {"id": found[0]["Id"], "success": True, "errors": []}
        else:
            result = await self.org.json("POST", _PATH, body=body)
        if not result.get("success"):
            raise PermanentError(f"Salesforce did not create the subscription: {explained(result.get('errors'))}")
        return self.output(event, Json({**result, "created": not found}), id=result["id"])
