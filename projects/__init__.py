"""Research projects, built on the public names of `toolkit` alone. They are not installed with it."""
