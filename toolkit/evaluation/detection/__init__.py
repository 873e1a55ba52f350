"""Average precision: match, merge, summarise. Nothing here imports torch."""
