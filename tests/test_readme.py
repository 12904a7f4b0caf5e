"""The manual's commands, typed as a new user would. Those that need a cluster are run in e2e/."""

import re
import subprocess

from tests.support.flows import REPOSITORY
from tests.support.pages import follow

README = (REPOSITORY / "README.md").read_text()


def test_make_demo():
    demo = subprocess.run(["make", "demo"], cwd=REPOSITORY, capture_output=True, text=True, check=True)
    assert "A-1002 for luc@example.com" in demo.stdout


def test_the_first_flow_passes_its_test_and_runs(tmp_path):
    assert '"gross":1071' in follow("README.md", tmp_path, ["Your first flow"], without=("make install",))


def test_the_readme_shows_the_flow_that_a_recipe_runs():
    shown = re.search(r"```yaml\n(.*?)```", README, re.DOTALL)[1]
    assert f"```yaml\n{shown}```" in (REPOSITORY / "docs/recipes/api-to-parquet.md").read_text()


def test_the_table_of_the_readme_has_a_row_for_each_folder_with_all_of_its_pages():
    rows = dict(re.findall(r"^\| \[\w+\]\(docs/(\w+)\) \|(.*)", README, re.MULTILINE))
    pages = [page.relative_to(REPOSITORY) for page in (REPOSITORY / "docs").rglob("*.md")]
    by_hand = [page for page in pages if page.parent.name != "reference"]
    assert [page for page in by_hand if f"({page})" not in rows.get(page.parent.name, "")] == []


def test_the_flow_of_the_concepts_answers(tmp_path):
    assert '"gross":1071' in follow("docs/start/concepts.md", tmp_path)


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


def test_pages_that_the_code_names_exist():
    search = [
        "git",
        "grep",
        "-IhoE",
        r"\bdocs/[a-z_/-]+\.md",
        "--",
        "worker",
        "operator",
        "charts",
        "tools",
        "Makefile",
    ]
    named = subprocess.run(search, cwd=REPOSITORY, capture_output=True, text=True, check=True).stdout.split()
    assert [page for page in named if not (REPOSITORY / page).is_file()] == []
