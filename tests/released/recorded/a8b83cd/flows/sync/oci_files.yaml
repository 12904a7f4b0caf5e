# Prints the files of an OCI artifact whenever its tag points at a new digest.
#
# flowgen run examples/sync/oci_files.yaml
flow:
  tasks:
    - generate:
        name: tick
        interval: 1m
    - oci_sync:
        name: artifact
        artifact: registry.example.com/team/settings:latest
    - log:
        name: show
