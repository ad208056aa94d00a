"""Put right what a killed save left, on this machine or in a store."""

from inert.storage import remote
from inert.storage.local import journal, shared
from inert.storage.locate import is_url


def recover(place: str) -> bool:
    """Finish a swap that was cut short, and drop other leftovers. Tell whether there was a swap."""
    path = remote.local_path(place) if is_url(place) else place
    if path is None:
        return remote.recover(place)
    finished = journal.recover(path)
    shared.sweep(path)
    return finished
