"""One backbone under a detection head and a semantic head."""
