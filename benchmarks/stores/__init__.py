"""Datasets in archives, in shards and behind a slow server."""
