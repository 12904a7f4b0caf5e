from tests.support.postgres import Database
from tests.support.postgres_recipes import follow_recipe, secrets_of


def test_the_page_mirrors_a_table_across_a_restart_and_leaves_no_slot(postgres, db, tmp_path):
    with Database(postgres, tmp_path) as reports:
        follow_recipe("postgres-mirror", tmp_path, {"shop": db, "reports": reports})

        assert reports.sql("TABLE mirror.orders ORDER BY id") == db.sql("TABLE orders ORDER BY id")
    assert db.sql("SELECT FROM pg_replication_slots WHERE database = %s", db.name) == []
    assert secrets_of("postgres-mirror/mirror.yaml") == ["reports", "shop"]
