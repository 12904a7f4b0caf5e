"""The models of the PostgreSQL tasks."""
