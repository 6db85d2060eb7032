"""Starts ipykernel in the user's Python. Without arguments for it, only tries its imports.

The first argument is a file that says where to find what that Python lacks.
"""

import json
import os
import sys


def _move_pipe(thread, path):  # type: ignore[no-untyped-def]
    """ipykernel takes the output of forked processes on a TCP port, whatever its transport."""
    import zmq
    from zmq.eventloop.zmqstream import ZMQStream

    def pipe_in(self):  # type: ignore[no-untyped-def]
        self._pipe_uuid = os.urandom(16)
        pipe = self.socket.context.socket(zmq.PULL)
        pipe.linger = 0
        pipe.bind(path)
        self._pipe_in = ZMQStream(pipe, self.io_loop)
        self._pipe_in.on_recv(self._handle_pipe_msg)

    def pipe_out(self):  # type: ignore[no-untyped-def]
        context = zmq.Context()
        pipe = context.socket(zmq.PUSH)
        pipe.linger = 3000
        pipe.connect(path)
        return context, pipe

    names = ("_setup_pipe_in", "_setup_pipe_out", "_handle_pipe_msg")
    if all(hasattr(thread, name) for name in names):
        thread._setup_pipe_in, thread._setup_pipe_out = pipe_in, pipe_out


def main() -> None:
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    way_file = sys.argv.pop(1)
    with open(way_file) as file:
        way = json.load(file)
    sys.path.insert(0 if way["is_first"] else len(sys.path), way["folder"])

    from ipykernel import iostream, kernelapp

    if sys.argv[1:]:
        pipe = f"ipc://{os.path.dirname(way_file)}/p{os.getpid()}"
        _move_pipe(iostream.IOPubThread, pipe)  # type: ignore[no-untyped-call]
        kernelapp.launch_new_instance()


if __name__ == "__main__":
    main()
