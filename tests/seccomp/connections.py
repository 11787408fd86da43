"""Connects to servers of its own in many ways, and prints what came of each, as JSON."""

import ctypes
import errno
import faulthandler
import json
import os
import select
import signal
import socket
import struct
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

libc = ctypes.CDLL(None, use_errno=True)
pool = ThreadPoolExecutor(20)
CASES = []
case = CASES.append
kept = []  # a socket that is collected is closed


def name_of(error):
    return errno.errorcode[error] if error else "ok"


def unix(kind=socket.SOCK_STREAM):
    kept.append(socket.socket(socket.AF_UNIX, kind))
    return kept[-1]


def serve(name, backlog=16, kind=socket.SOCK_STREAM):
    server = unix(kind)
    server.bind(name)
    server.listen(backlog)
    return server


def connect(name, client=None):
    return name_of((client or unix()).connect_ex(name))


def raw_connect(fd, address, length=None):
    """Connect without Python's retries."""
    failed = libc.connect(fd, address, len(address) if length is None else length)
    return name_of(failed and ctypes.get_errno())


def packed(path):
    return struct.pack("H", socket.AF_UNIX) + path


def busy(name):
    server = serve(name, 0)
    unix().connect(name)
    return server


def busy_tcp():
    server = socket.create_server(("127.0.0.1", 0), backlog=0)
    kept.extend([server, socket.create_connection(server.getsockname())])
    select.select([server], [], [])
    return server


def impatient(client):
    client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 0, 30_000))
    return client


@case
def named():
    serve("named")
    return connect("named")


@case
def other_names():
    abstract, longest = f"\0{os.getcwd()}", b"x" * 108
    serve(abstract), serve("packets", kind=socket.SOCK_SEQPACKET)
    os.symlink("named", "link")
    full = unix()
    libc.bind(full.fileno(), packed(longest), 110)
    full.listen()
    folder, file = os.open(".", os.O_PATH), os.open("named", os.O_PATH)
    names = [abstract, abstract + "x", "link", os.path.abspath("named"), "/proc/self/cwd/named"]
    names += [f"/proc/self/fd/{file}", f"/dev/fd/{folder}/named", "/proc/self/fd/999"]
    names += [f"/proc/{os.getpid()}/fd/{folder}//named", f"/proc/self/root{os.getcwd()}/named"]
    return [
        *map(connect, names),
        connect("packets", unix(socket.SOCK_SEQPACKET)),
        raw_connect(unix().fileno(), packed(longest)),
        pool.submit(connect, "named").result(),
    ]


@case
def server_sees_only_its_clients():
    server, client = serve("quiet"), unix()
    server.setblocking(False)
    was_readable = bool(select.select([server], [], [], 0)[0])
    client.connect("quiet")
    client.send(b"x")
    peer = struct.unpack("iII", client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    names = server.getsockname(), client.getpeername()
    blocking = os.get_blocking(client.fileno())
    return was_readable, server.accept()[0].recv(1) == b"x", peer[0] == os.getpid(), names, blocking


@case
def moved():
    os.mkdir("deep")
    os.chdir("deep")
    server = unix()
    server.bind("s")
    os.chdir("..")
    before = connect("deep/s")
    server.listen()
    os.rename("deep/s", "moved")
    return before, connect("moved")


@case
def failures():
    serve("closed").close(), serve("forbidden")
    os.chmod("forbidden", 0o600 if os.getuid() == 0 else 0)
    client, address = unix(), packed(b"named")
    return [
        *map(connect, ["missing", "closed", "forbidden", ".", "named/x", "packets"]),
        raw_connect(999, address),
        raw_connect(os.open(".", os.O_RDONLY), address),
        raw_connect(client.fileno(), None, 16),
        *[raw_connect(client.fileno(), address.ljust(300, b"\0"), n) for n in (-1, 0, 2, 111, 129)],
        *[raw_connect(client.fileno(), address) for _ in range(2)],
    ]


@case
def full_queue():
    server = busy("full")
    hurried = connect("full", unix(socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
    timed_out = connect("full", impatient(unix()))
    waiting = [pool.submit(connect, "full") for _ in range(16)]
    time.sleep(0.05)
    meanwhile = connect("named"), any(each.done() for each in waiting)
    for _ in waiting:
        server.accept()[0].close()
    return hurried, timed_out, meanwhile, [each.result() for each in waiting]


@case
def flag_cleared_meanwhile():
    server, client, done = busy("held"), unix(), threading.Event()

    def keep_clearing():
        while not done.is_set():
            client.setblocking(True)

    clearing = pool.submit(keep_clearing)
    waiting = pool.submit(raw_connect, client.fileno(), packed(b"held"))
    time.sleep(0.2)
    meanwhile = connect("named")
    done.set(), clearing.result(), server.accept()
    return meanwhile, waiting.result()


@case
def interrupted():
    server, client, main = busy("slow"), unix(), threading.get_ident()
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
    first = raw_connect(client.fileno(), packed(b"slow"))
    signal.setitimer(signal.ITIMER_REAL, 0)
    connect("named")  # after this, the connector is not in the middle of a last try
    server.accept()[0].close()
    went_on = bool(select.select([server], [], [], 0.05)[0])

    def disturb():
        for _ in range(5):
            time.sleep(0.005)
            signal.pthread_kill(main, signal.SIGALRM)
        server.accept()[0].close()

    unix().connect("slow")
    signal.siginterrupt(signal.SIGALRM, False)
    pool.submit(disturb)
    return first, went_on, raw_connect(client.fileno(), packed(b"slow"))


@case
def restarted():
    server, outcomes = serve("often"), set()
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
    # An emulated machine may never answer between two signals.
    relief = threading.Timer(1, signal.setitimer, [signal.ITIMER_REAL, 0])
    relief.start()
    for _ in range(200):
        with socket.socket(socket.AF_UNIX) as client:
            outcomes.add(raw_connect(client.fileno(), packed(b"often")))
        server.accept()[0].close()
    signal.setitimer(signal.ITIMER_REAL, 0)
    relief.cancel()
    return sorted(outcomes)


@case
def internet():
    server = socket.create_server(("127.0.0.1", 0))
    address, hurried, datagrams = server.getsockname(), socket.socket(), socket.socket(type=2)
    hurried.setblocking(False)
    found = [connect(address, each) for each in (socket.socket(), hurried, datagrams)]
    select.select([], [hurried], [])
    found += [connect(address, hurried), raw_connect(datagrams.fileno(), bytes(16))]
    server.close()
    slow = busy_tcp().getsockname()
    return *found, connect(address, socket.socket()), connect(slow, impatient(socket.socket()))


@case
def non_dumpable():
    libc.prctl(4, ctypes.c_long(0))
    serve("private")
    return libc.prctl(3), pool.submit(connect, "private").result()


faulthandler.dump_traceback_later(50, exit=True)  # so that a hang says where it is
with tempfile.TemporaryDirectory(dir=os.getcwd()) as scratch:
    os.chdir(scratch)
    print(json.dumps({each.__name__: each() for each in CASES}))
