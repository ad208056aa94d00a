"""Audit a model's files for whatever could run code or steer the model, without running anything.

`job` walks the source, `files` picks the checks for one file, and `rules` lists what they find.
"""
