"""The acting of the fallback: all that a pod does to leave its draft, and to return to it.

    standby.py       one of two ways: the relay shifts new requests to a standby
    restart.py       the other: `specwatch serve` restarts the engine, as asked through notes.py
    verification.py  whether a fallback gives the same outputs; the pod leaves one that does not

Whether and when to fall back is decided in monitor/fallback/, whose docstring names the rest.
"""
