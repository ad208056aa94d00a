"""Run calls that release the GIL on a few threads."""

import threading
from collections.abc import Callable, Sequence

from inert.storage.system import host

Task = Callable[[], object]

# Copying from memory to memory saturates well before a large machine runs out of cores.
CORES = min(16, host.CORES)


def run(tasks: Sequence[Task], workers: int = CORES) -> None:
    """Run every task and raise the first failure. No thread outlives it, so forks are safe."""
    if workers < 2 or len(tasks) < 2:
        for task in tasks:
            task()
        return
    queue = list(reversed(tasks))
    failures: list[BaseException] = []

    def work() -> None:
        try:
            while not failures:
                try:
                    task = queue.pop()
                except IndexError:
                    return
                task()
        except BaseException as error:
            failures.append(error)

    threads = []
    try:
        for _ in range(min(workers, len(tasks)) - 1):
            thread = threading.Thread(target=work, name="inert")
            try:
                thread.start()
            except RuntimeError:  # at exit, or out of threads: the caller does the work
                break
            threads.append(thread)
        work()
    finally:
        queue.clear()
        for thread in threads:
            thread.join()
    if failures:
        raise failures[0]
