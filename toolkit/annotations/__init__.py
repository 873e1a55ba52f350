"""The annotation table, run-length masks, and a reader and a writer for each format."""
