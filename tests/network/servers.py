"""Servers on the loopback, for the tests to reach or to be kept from."""

import contextlib
import http.server
import json
import socket
import struct
import threading

import pytest

PATIENCE = 20  # seconds until a test that hangs fails


def _bind(host, port=0):
    bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        bound.bind((host, port))
    except OSError:
        bound.close()
        raise
    return bound


def _has_ipv6():
    try:
        _bind("::1").close()
    except OSError:
        return False
    return True


LOOPBACKS = ["127.0.0.1", "::1"] if _has_ipv6() else ["127.0.0.1"]
needs_ipv6 = pytest.mark.skipif("::1" not in LOOPBACKS, reason="this host has no ::1")


@contextlib.contextmanager
def reserved_port():
    """Bind one port on every loopback address, so that dialling it reaches no stranger."""
    while True:
        with contextlib.ExitStack() as stack:
            bound = {LOOPBACKS[0]: stack.enter_context(_bind(LOOPBACKS[0]))}
            port = bound[LOOPBACKS[0]].getsockname()[1]
            try:
                bound |= {host: stack.enter_context(_bind(host, port)) for host in LOOPBACKS[1:]}
            except OSError:
                continue
            yield port, bound
            return


class Server:
    """Calls `handle(connection)` on a thread for each client."""

    def __init__(self, handle, host="127.0.0.1", port=None):
        self._owned = contextlib.ExitStack()
        if port:  # in a network namespace of the test's own
            self.port, bound = port, {host: self._owned.enter_context(_bind(host, port))}
        else:
            self.port, bound = self._owned.enter_context(reserved_port())
        self.listener = bound[host]
        self.listener.listen(1024)
        self.connections = []
        self._handle = handle
        self._threads = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._owned.close()
        for connection in self.connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join(PATIENCE)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self.listener.accept()
                self.connections.append(connection)
                thread = threading.Thread(target=self._serve, args=[connection], daemon=True)
                self._threads.append(thread)
                thread.start()

    def _serve(self, connection):
        connection.settimeout(PATIENCE)
        with connection, contextlib.suppress(OSError):
            self._handle(connection)


def listen():
    return socket.create_server(("127.0.0.1", 0), backlog=1024)


def free_port():
    with reserved_port() as (port, _):
        return port


def connect(port, host="127.0.0.1"):
    return socket.create_connection((host, port), PATIENCE)


def read_to_end(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def read_exactly(connection, count):
    data = b""
    while len(data) < count:
        more = connection.recv(count - len(data))
        if not more:
            raise ConnectionAbortedError(f"the connection ended after {data!r}")
        data += more
    return data


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += read_exactly(connection, 1)
    return head


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


def answering(response):
    """Return a handler that reads one request's head and sends these bytes."""

    def handle(connection):
        read_head(connection)
        connection.sendall(response)

    return handle


class _Mirror(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = {"method": self.command, "path": self.path, "headers": headers}
        answer = json.dumps({**seen, "body": body.decode()}).encode()
        self.send_response(200)
        self.send_header("Content-Length", len(answer))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer)

    do_POST = do_HEAD = do_GET  # noqa: N815

    def log_message(self, *arguments):
        pass


def mirror(connection):
    """Answer each HTTP request with a description of it, as JSON."""
    _Mirror(connection, ("", 0), None)


class HttpProxy:
    """Stands in for the caller's proxy. It dials nothing: a tunnel ends at an echo."""

    def __init__(self):
        self.heads = []

    def __call__(self, connection):
        self.heads.append(head := read_head(connection))
        if head.startswith(b"CONNECT "):
            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            echo(connection)
        else:
            connection.sendall(
                b"HTTP/1.1 200 OK\r\nVia: 1.1 gate.example.org\r\nContent-Length: 8\r\n\r\nupstream"
            )


class SocksProxy:
    """The same for SOCKS5, with a tunnel that ends at `behind`."""

    def __init__(self, credentials=None, behind=echo, reply=0):
        self.requests = []
        self._credentials = credentials
        self._behind = behind
        self._reply = reply

    def __call__(self, connection):
        def counted():
            return read_exactly(connection, read_exactly(connection, 1)[0])

        read_exactly(connection, 1)
        method = 2 if self._credentials else 0
        if method not in counted():
            connection.sendall(b"\5\xff")
            return
        connection.sendall(bytes([5, method]))
        if self._credentials:
            read_exactly(connection, 1)
            is_wrong = (counted(), counted()) != self._credentials
            connection.sendall(bytes([1, is_wrong]))
            if is_wrong:
                return
        assert read_exactly(connection, 4) == b"\5\1\0\3"
        self.requests.append((counted().decode(), int.from_bytes(read_exactly(connection, 2))))
        connection.sendall(bytes([5, self._reply, 0, 1]) + bytes(6))
        self._behind(connection)
