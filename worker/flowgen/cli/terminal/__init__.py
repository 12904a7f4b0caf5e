"""What a run shows on a terminal besides its logs. Nothing here is imported off a terminal."""
