"""One module for each parser. None needs atheris, so the tests run them too.

`seeds()` yields the first inputs. `check(data)` returns if inert gives a right result or its own
error, and raises otherwise. `WORDS` are tokens for the mutator to splice in, and `mutate`, where a
target has one, takes every other turn from it.
"""

NAMES = ("header", "index", "pickles", "containers", "checksums")
