"""`python -m tools.lock [uv options]` writes locks/ from pyproject.toml, keeping pinned versions where it can.

dev.txt decides every version. The others are the parts of it that an image needs, but for peers.txt, which has what
the benchmarks compare with, and frames.txt, which has the data frame libraries for the tests of the `python` task.
"""

import subprocess
import sys
import tomllib
from pathlib import Path

from tools.programs import ROOT


def wanted() -> dict[str, list[str]]:
    """The requirements that each lock file must satisfy."""
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project = pyproject["project"]
    extras = {
        name: [requirement for requirement in requirements if not requirement.startswith(project["name"])]
        for name, requirements in project["optional-dependencies"].items()
    }
    conformance = extras.pop("conformance")
    operator = [each for each in project["dependencies"] if not each.startswith("pyarrow")] + extras.pop("operator")
    worker = project["dependencies"] + [requirement for extra in extras.values() for requirement in extra]
    build = [*pyproject["build-system"]["requires"], "uv"]
    return {
        "dev": [*operator, *worker, *conformance, *build, *pyproject["dependency-groups"]["dev"]],
        "build": build,
        "operator": operator,
        "worker": worker,
        "worker-slim": project["dependencies"],
        "frames": pyproject["dependency-groups"]["frames"],
        "peers": pyproject["dependency-groups"]["peers"],
    }


def main(options: list[str]) -> None:
    for name, requirements in wanted().items():
        subprocess.run(
            [
                *(str(Path(sys.executable).with_name("uv")), "pip", "compile", "-", "--quiet", "--universal"),
                *("--python-version=3.11", "--generate-hashes", "--no-header", "--no-annotate"),
                f"--output-file=locks/{name}.txt",
                *(options if name in ("dev", "peers") else ["--constraint=locks/dev.txt"]),
            ],
            input="\n".join(requirements),
            text=True,
            cwd=ROOT,
            check=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
