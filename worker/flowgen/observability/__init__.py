"""Metrics, traces, the live view's figures and taps."""
