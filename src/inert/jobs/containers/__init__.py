"""The files that pickles come in, known by content and read through a `Source`.

`detection` says what a file is, `streams` lists its pickles, and `checkpoints` gives its tensors.
"""
