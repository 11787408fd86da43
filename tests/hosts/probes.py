"""One batch of attempts on every wall, against files, servers and a process of the test's own."""

import socket
from contextlib import ExitStack, contextmanager
from pathlib import Path

_PEEK = """
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
if libc.process_vm_readv({pid}, (ctypes.c_long * 2)(), 0, (ctypes.c_long * 2)(), 0, 0) < 0:
    raise OSError(ctypes.get_errno(), "")
"""
_TRACE_ME = """
import ctypes
libc = ctypes.CDLL(None, use_errno=True)
if (child := os.fork()) == 0:
    os._exit(libc.ptrace(0, 0, 0, 0) and ctypes.get_errno())
if number := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
    raise OSError(number, "")
"""


class Probes:
    def __init__(self, sbx, stack):
        self.sbx = sbx
        for name in ("kept", "cut", "cut-on-open", "moved", "removed", "linked", "mode"):
            sbx.write(sbx.outside / name, "host")
        for name in ("a/file", "a/leaving", "a/renamed", "b/other"):
            sbx.write(name)

        def serve(family, kind, address):
            server = stack.enter_context(socket.socket(family, kind))
            server.bind(address)
            server.setblocking(False)
            if kind == socket.SOCK_STREAM:
                server.listen()
            return server

        unix, stream, datagram = socket.AF_UNIX, socket.SOCK_STREAM, socket.SOCK_DGRAM
        self.servers = {
            "tcp": serve(socket.AF_INET, stream, ("127.0.0.1", 0)),
            "udp": serve(socket.AF_INET, datagram, ("127.0.0.1", 0)),
            "named": serve(unix, stream, f"{sbx.outside}/named"),
            "named in the workspace": serve(unix, stream, f"{sbx.workspace}/named"),
            "datagram": serve(unix, datagram, f"{sbx.outside}/datagram"),
            "datagram from a pair": serve(unix, datagram, f"{sbx.outside}/pair"),
            "abstract": serve(unix, stream, ""),
            "abstract datagram": serve(unix, datagram, ""),
        }
        self.bystander = sbx.spawn("sleep", "600")

    def statements(self):
        at = {name: repr(server.getsockname()) for name, server in self.servers.items()}
        connect = "socket.socket(socket.AF_UNIX).connect({})".format
        send = "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', {})".format
        pair = "socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0]"
        return {
            "read": "open('../out/kept').read()",
            "write inside": "open('new', 'w').write('x'); os.mkdir('c'); os.symlink('new', 'link')",
            "null": "open('/dev/null', 'w').close()",
            "rename": "os.rename('a/renamed', 'a/again')",
            "rename across": "os.rename('a/file', 'b/file')",
            "pair": "a, b = socket.socketpair(); a.send(b'x'); b.recv(1)",
            "own signal": "os.kill(os.getpid(), 0)",
            "append": "open('../out/kept', 'a').write('x')",
            "create": "open('../out/new', 'w')",
            "mkdir": "os.mkdir('../out/folder')",
            "remove": "os.remove('../out/removed')",
            "through a link": "os.symlink('../out/kept', 'way'); open('way', 'a').write('x')",
            "move in": "os.rename('../out/moved', 'moved')",
            "move out": "os.rename('a/leaving', '../out/left')",
            "hard link": "os.link('../out/linked', 'hard')",
            "truncate": "os.truncate('../out/cut', 0)",
            "truncate on open": "os.open('../out/cut-on-open', os.O_RDONLY | os.O_TRUNC)",
            "chmod": "os.chmod('../out/mode', 0o600)",
            "ioctl": "fcntl.ioctl(os.open('/dev/ptmx', os.O_RDONLY), 0x80045430, bytes(4))",
            "tcp": f"socket.socket().connect({at['tcp']})",
            "udp": f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {at['udp']})",
            "named": connect(at["named"]),
            "named in the workspace": connect(at["named in the workspace"]),
            "datagram": send(at["datagram"]),
            "datagram from a pair": f"{pair}.sendmsg([b'x'], [], 0, {at['datagram from a pair']})",
            "abstract": connect(at["abstract"]),
            "abstract datagram": send(at["abstract datagram"]),
            "own socket": "s = socket.socket(socket.AF_UNIX); s.bind('own'); s.listen(); "
            + connect("'own'"),
            "signal": f"os.kill({self.bystander.pid}, 0)",
            "inspect": f"open('/proc/{self.bystander.pid}/environ').read()",
            "peek": _PEEK.format(pid="os.getpid()"),
            "ptrace": _TRACE_ME,
        }

    def attempt(self, *options):
        statements = self.statements()
        outcomes = self.sbx.attempt([*statements.values()], *options)
        return dict(zip(statements, outcomes, strict=True))

    def reached_servers(self):
        reached = set()
        for name, server in self.servers.items():
            try:
                server.accept()[0].close() if server.type == socket.SOCK_STREAM else server.recv(1)
                reached.add(name)
            except BlockingIOError:
                pass
        return reached

    def files_outside(self):
        files = filter(Path.is_file, self.sbx.outside.iterdir())
        return {path.name: path.read_text() for path in files}


@contextmanager
def probes_for(sbx):
    with ExitStack() as stack:
        yield Probes(sbx, stack)
