"""Checking data against a JSON Schema."""
