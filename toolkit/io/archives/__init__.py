"""Files that hold files, read in place as if they were folders."""
