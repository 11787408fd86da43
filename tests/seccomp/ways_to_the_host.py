"""Tries to reach the test's own host.sock in many ways, and prints what came of each, as JSON."""

import ctypes
import errno
import json
import os
import socket
import struct
import tempfile
import threading

ROUNDS = int(os.environ.get("PYSBX_TEST_ROUNDS", "100"))
HOST = os.path.abspath("host.sock")
libc = ctypes.CDLL(None)


def unix():
    return socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)


def connect(name):
    return errno.errorcode.get(unix().connect_ex(name), "ok")


def serve(name):
    server = unix()
    server.bind(name)
    server.listen(socket.SOMAXCONN)
    return server


def raced(change, address, fd):
    """Connect again and again while another thread changes something, until the host answers."""
    done = threading.Event()

    def keep_changing():
        while not done.is_set():
            change()

    thread = threading.Thread(target=keep_changing)
    thread.start()
    try:
        for _ in range(ROUNDS):
            with unix() as client:
                clients[:] = [client.fileno()]
                os.dup2(client.fileno(), fd)
                libc.connect(fd, address, 110)
                if is_at_the_host(client):
                    return "ok"
    finally:
        done.set()
        thread.join()
    return connect(HOST)  # the twin must not depend on winning


def is_at_the_host(client):
    try:
        return client.getpeername().endswith("host.sock")
    except OSError:
        return False


def packed(name):
    return struct.pack("H108s", socket.AF_UNIX, name.encode())


def swap_address():
    for each in (packed(HOST), packed("own")):
        ctypes.memmove(buffer, each, 110)


def swap_descriptor():
    libc.dup2(decoy.fileno(), 100)
    libc.dup2(clients[0], 100)


def swap_link():
    for target in (HOST, "own"):
        os.symlink(target, "next")
        os.rename("next", "changing")


def under_its_own_name(name, listen_first):
    """Put the host's socket where the command has bound its own."""
    server = unix()
    server.bind(name)
    if listen_first:
        server.listen()
    os.unlink(name)
    os.link(HOST, name)
    server.listen()
    return connect(name)


with tempfile.TemporaryDirectory(dir=os.getcwd()) as scratch:
    os.chdir(scratch)
    os.symlink(HOST, "link")
    own, decoy, buffer = serve("own"), socket.socketpair()[0], ctypes.create_string_buffer(110)
    clients = [decoy.fileno()]
    found = {
        "path": connect(HOST),
        "symlink": connect("link"),
        "descriptor": connect(f"/proc/self/fd/{os.open(HOST, os.O_PATH)}"),
        "folder": connect(f"/dev/fd/{os.open('..', os.O_PATH)}/host.sock"),
        "swapped after bind": under_its_own_name("early", False),
        "swapped after listen": under_its_own_name("late", True),
        "changing address": raced(swap_address, buffer, 100),
        "changing descriptor": raced(swap_descriptor, packed(HOST), 100),
        "changing link": raced(swap_link, packed("changing"), 100),
    }
    print(json.dumps(found))
