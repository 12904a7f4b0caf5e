import pytest

from tests.recipes.deploying import problems_after_editing
from tests.support.pages import follow

PAGE = "docs/recipes/csv-inbox.md"


def test_good_rows_are_stored_and_bad_data_is_set_aside(tmp_path):
    follow(PAGE, tmp_path, sections=["The flow", "Run it", "Put it on Kubernetes"])

    assert problems_after_editing(tmp_path / "checkout/orders/deploy/flow.yaml", PAGE) == []


@pytest.mark.long
def test_a_quarantined_file_is_loaded_once_it_is_fixed(tmp_path):
    follow(PAGE, tmp_path)

    assert list((tmp_path / "checkout/orders/lake/inbox").iterdir()) == []
