"""Every call that only some operating systems have, each with its portable meaning.

Callers ask nothing about the platform: a hint that is unavailable does nothing, and a facility
that is unavailable gives None.
"""
