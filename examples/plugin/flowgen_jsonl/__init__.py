"""An example plugin: a source and a sink for JSON Lines files."""
