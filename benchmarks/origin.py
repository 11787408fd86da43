"""A loopback HTTP server that answers GET /N with N bytes. It prints its port, then serves.

Given a file with a certificate and its key, it speaks TLS.
"""

import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_BLOCK = memoryview(bytes(2**20))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        # The last component, so that it can also stand in for a proxy, which is sent a whole URL.
        size = int(self.path.rpartition("/")[2])
        in_chunks = "Chunks" in self.headers
        framing = ("Transfer-Encoding", "chunked") if in_chunks else ("Content-Length", str(size))
        self.send_response(200)
        self.send_header(*framing)
        self.end_headers()
        for sent in range(0, size, len(_BLOCK)):
            block = _BLOCK[: size - sent]
            pieces = (b"%x\r\n" % len(block), block, b"\r\n") if in_chunks else (block,)
            self.wfile.writelines(pieces)
        self.wfile.write(b"0\r\n\r\n" * in_chunks)


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        for identity in sys.argv[1:]:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        print(server.server_port, flush=True)
        server.serve_forever()
