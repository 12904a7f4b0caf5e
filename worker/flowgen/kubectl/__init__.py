"""`kubectl flowgen`: the commands of `flowgen`, for a Flow in a cluster."""
