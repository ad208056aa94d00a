"""Put right what a killed save left, on this machine or in a store."""

from inert.storage import remote
from inert.storage.local import journal, shared
from inert.storage.locate import is_url, path_of


def recover(place: str) -> bool:
    """Finish a swap that was cut short, and drop other leftovers. Tell whether there was a swap."""
    if is_url(path := path_of(place) or place):
        return remote.recover(path)
    finished = journal.recover(path)
    shared.sweep(path)
    return finished
