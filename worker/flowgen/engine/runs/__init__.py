"""Runs: records that arrive together travel together. A worker loads this when its first run arrives.

A `Feeder` cuts a source's arrivals into runs that the tasks below have room for, and sends each through the `stages`.
So a run waits only at its source, in a sink or in a buffer. Failures, retries and timeouts know nothing of runs: a
record that meets one first leaves its run, with an ack and an event like any other.
"""
