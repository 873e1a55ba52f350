"""One module of cases for each subject."""
