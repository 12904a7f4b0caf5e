"""The last step of a recipe, as far as it goes without a cluster."""

import re

import yaml

from flowgen.flows.loading import Loader
from tests.support.flows import REPOSITORY


def problems_after_editing(manifest, page):
    """Adds the page's `spec` lines to the Flow that its `flowgen manifest` wrote, and lints the result."""
    (lines,) = re.findall(r"^```yaml\n(spec:.*?)^```", (REPOSITORY / page).read_text(), re.DOTALL | re.MULTILINE)
    *config_maps, flow = yaml.safe_load_all(manifest.read_text())
    flow["spec"] |= yaml.safe_load(lines)["spec"]
    manifest.write_text(yaml.safe_dump_all([*config_maps, flow]))
    (loader := Loader()).load([manifest])
    assert len(loader.flows) == 1
    return [str(found) for found in loader.diagnostics]
