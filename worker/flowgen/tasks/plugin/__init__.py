"""The `plugin` task. Its class comes from an installed package: flows/plugins.py."""
