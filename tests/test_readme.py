"""The manual's commands, typed as a new user would. Those that need a cluster are run in e2e/."""

import re
import subprocess

from tests.support.flows import REPOSITORY
from tests.support.pages import follow


def test_make_demo():
    demo = subprocess.run(["make", "demo"], cwd=REPOSITORY, capture_output=True, text=True, check=True)
    assert "A-1002 for luc@example.com" in demo.stdout


def test_the_first_flow_answers_as_the_readme_says(tmp_path):
    assert '"gross":1071' in follow("README.md", tmp_path, ["Your first flow"])


def test_the_tutorial_as_far_as_the_cluster(tmp_path):
    assert "The live view is at" in follow(
        "docs/start/tutorial.md", tmp_path, ["Write a flow", "Test it", "Watch it run"]
    )


def test_the_example_of_a_flow_test(tmp_path):
    assert "ok   only a new address" in follow("docs/writing/testing.md", tmp_path)


def test_links_among_the_pages_lead_somewhere():
    for page in (REPOSITORY / "README.md", *(REPOSITORY / "docs").rglob("*.md")):
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name} links to {file}#{anchor}"
