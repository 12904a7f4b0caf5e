"""The flows in examples/ and in the templates."""

from flowgen.cli.init import TEMPLATES
from flowgen.flows.documents import read_documents
from flowgen.flows.loading import Loader
from flowgen.flows.manifests import ship
from tools.programs import ROOT

EXAMPLES = [
    path
    for path in sorted([*(ROOT / "examples").rglob("*.yaml"), *TEMPLATES.glob("*/*.yaml")])
    if any(isinstance(document.value, dict) and "flow" in document.value for document in read_documents(path))
]


def example_requests():
    """Each as the operator would hand it to its checker. One of them needs the example plugin."""
    for path in EXAMPLES:
        loader = Loader(resources=path.with_name("resources") if path.with_name("resources").is_dir() else None)
        loader.load([path])
        [flow] = loader.flows
        *config_maps, body = ship(flow, flow.resources).objects
        prefixes = [source.get("prefix", "") for source in body["spec"].get("resourcesFrom", [])]
        pairs = zip(prefixes, config_maps, strict=True)
        resources = {prefix + key: text for prefix, item in pairs for key, text in item["data"].items()}
        yield {"spec": body["spec"], "resources": resources}
