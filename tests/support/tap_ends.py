"""Either end of the tap's socket, as a process of another user: `python -m ... ROLE PATH UID GID`.

It gives up root only after its imports, since other users may be unable to read this Python.
"""

import asyncio
import encodings.idna  # noqa: F401
import logging
import os
import socket
import sys
import time
from pathlib import Path

from specwatch.serving.tap.sender import Sender
from specwatch.tap_messages import Finished, Hello, Pulse

REQUEST = Finished(
    request_id="r",
    finish_reason="stop",
    accepted=[1],
    drafted=[3],
    prompt_tokens=1,
    output_tokens=2,
    prompt_head=[987_654],
)


def engine(path, become_user):
    become_user()
    sender = Sender(path, Hello(process="p", model="chat", k=3))
    while True:
        sender.send(Pulse(finished=[REQUEST]))
        time.sleep(0.02)


def collector(path, become_user):
    from prometheus_client import CollectorRegistry

    from specwatch.collector.pipeline import Pipeline
    from specwatch.collector.state import PodState
    from specwatch.collector.tap_receiver import TapReceiver
    from specwatch.settings.loading import load_settings

    async def collect():
        pipeline = Pipeline(PodState(load_settings(tap=path)), CollectorRegistry())
        become_user()
        async with TapReceiver(Path(path), pipeline, lambda _: print("a request")).running():
            print("started")
            await asyncio.Event().wait()

    asyncio.run(collect())


def listener(path, become_user):
    """Some other program, which made the folder first and lets everyone in."""
    become_user()
    os.umask(0)
    Path(path).parent.mkdir(exist_ok=True, mode=0o770)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(path)
        server.listen()
        print("started")
        while True:
            with server.accept()[0] as connection:
                print("got", len(connection.recv(2**16)), "bytes")


def main(role, path, uid, group):
    def become_user():
        os.setgroups([int(group)])
        os.setgid(int(uid))
        os.setuid(int(uid))

    logging.basicConfig()
    {"engine": engine, "collector": collector, "listener": listener}[role](path, become_user)


if __name__ == "__main__":
    main(*sys.argv[1:])
