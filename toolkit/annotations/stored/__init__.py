"""Large tables, built once on a machine and then mapped by all its processes."""
