"""Pickles as plain data. Nothing here imports or calls what a pickle names.

`machine` turns opcodes into the values of `data`; `rebuilding` and `arrays` recognise the
records that describe tensors (`views`); `structure` names them, and `choice` picks the weights.
"""
