"""The dataset formats, a file or a folder each."""
