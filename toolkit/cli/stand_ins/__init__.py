"""The folder that `toolkit run` puts on `PYTHONPATH`, which every process of a script inherits.

Each module here has the name of a package that we replace, and turns into ours when it is imported.
"""
