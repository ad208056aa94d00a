"""The files that pickles come in, known by content and read through a `Source`.

`locating` finds a checkpoint's files, `detection` says what a file is, `streams` lists its pickles,
and `checkpoints` gives its tensors.
"""
