"""Ctrl-C for worker threads. Python tells only its main thread, which passes the word on here."""

from threading import Event, local


class _Worker(local):
    stops: tuple[Event, ...] = ()  # one for each pool that this thread works for, however nested


worker = _Worker()


def check_stop() -> None:
    """Abandon this thread's work if its result is no longer wanted."""
    for stop in worker.stops:
        if stop.is_set():
            raise KeyboardInterrupt
