"""Running users' own Python."""
