"""Joint and interleaved training of several tasks."""
