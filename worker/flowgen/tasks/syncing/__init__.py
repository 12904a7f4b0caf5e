"""What `git_sync` and `oci_sync` share."""
