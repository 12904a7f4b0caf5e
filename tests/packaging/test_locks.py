"""The lock files follow pyproject.toml. `make lock` mends any failure here."""

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tools.lock import wanted
from tools.programs import ROOT


def pins(lock):
    """Each pinned (name, version), with the hashes that it allows."""
    entries = (ROOT / f"locks/{lock}.txt").read_text().replace("\\\n", "").splitlines()
    parsed = ((Requirement(pin), hashes) for pin, *hashes in (entry.split("--hash=") for entry in entries))
    return {(pin.name, str(pin.specifier).removeprefix("==")): hashes for pin, hashes in parsed}


@pytest.mark.parametrize("lock", wanted())
def test_every_declared_requirement_is_pinned(lock):
    pinned = pins(lock)

    unmet = [
        str(requirement)
        for requirement in map(Requirement, wanted()[lock])
        if not any(name == canonicalize_name(requirement.name) and v in requirement.specifier for name, v in pinned)
    ]

    assert unmet == []


@pytest.mark.parametrize("lock", wanted())
def test_pins_have_hashes_and_name_no_index(lock):
    assert [pin for pin, hashes in pins(lock).items() if not hashes] == []
    assert "://" not in (ROOT / f"locks/{lock}.txt").read_text()


@pytest.mark.parametrize("lock", ["build", "operator", "worker", "worker-slim"])
def test_images_get_the_versions_that_are_tested(lock):
    assert pins(lock).keys() <= pins("dev").keys()
