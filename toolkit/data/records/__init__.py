"""Dataset dicts, which stay in their annotation table until they are touched."""
