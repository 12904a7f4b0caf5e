"""Runs flows for tests, in this process or in a child, and watches what they do."""
