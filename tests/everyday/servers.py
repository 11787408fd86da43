"""Registries and a git server, as one HTTP server that tells them apart by the host's name."""

import base64
import hashlib
import io
import json
import subprocess
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from everyday.catalogue import FILES, write_files

# Not 127.0.0.1, which clients reach without their proxy, and which jobs use for their own servers.
ADDRESS = "127.0.0.2"
HOSTS = ("pypi.test", "npm.test", "crates.test", "go.test", "maven.test", "git.test")
_MAVEN_REPOSITORY = Path("/usr/share/maven-repo")
_PACKAGES = (".whl", ".tgz", "/download", ".zip", ".jar", "/git-upload-pack")


class Servers(ThreadingHTTPServer):
    """`downloads` lists each request for a package, as opposed to one for an index."""

    request_queue_size = 64

    def __init__(self, folder, wheels):
        super().__init__((ADDRESS, 80), _Handler)
        self.folder = folder
        self.downloads = []
        self.pages = _python_index(wheels) | _npm_registry() | _crate_index() | _go_proxy()
        for name in ("notes", "hooks"):
            _create_repository(folder / f"{name}.git", FILES[name])
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        host = self.headers["Host"].removesuffix(":80")
        path, _, query = self.path.partition("?")
        if path.endswith(_PACKAGES) and self.command != "HEAD":
            self.server.downloads.append(host + path)
        if host == "git.test":
            self._answer(*self._ask_git(path, query))
            return
        body = _maven_file(path) if host == "maven.test" else self.server.pages.get(host + path)
        kind = "text/html" if path.endswith("/") else "application/octet-stream"
        self._answer({"Content-Type": kind, "Cache-Control": "max-age=3600"}, body)

    do_HEAD = do_POST = do_GET  # noqa: N815

    def _ask_git(self, path, query):
        variables = {
            "GIT_PROJECT_ROOT": self.server.folder,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "test",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.check_output(["git", "http-backend"], input=request, env=variables)
        head, _, body = answer.partition(b"\r\n\r\n")
        return dict(line.split(": ", 1) for line in head.decode().splitlines()), body

    def _answer(self, headers, body):
        self.send_response(404 if body is None else 200)
        for name, value in {**headers, "Content-Length": len(body or b"")}.items():
            self.send_header(name, value)
        self.end_headers()
        if body and self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _python_index(folder):
    wheels = {path.name: path.read_bytes() for path in folder.glob("*.whl")}
    wheels["greeting-1.0-py3-none-any.whl"] = _zip(FILES["wheel"])
    pages = {}
    for name, wheel in wheels.items():
        link = f'<a href="/{name}#sha256={hashlib.sha256(wheel).hexdigest()}">{name}</a>'
        project = name.split("-")[0].replace("_", "-")
        pages[f"pypi.test/simple/{project}/"] = f"<!DOCTYPE html>{link}".encode()
        pages[f"pypi.test/{name}"] = wheel
    return pages


def _npm_registry():
    package = _tar(FILES["npm-package"])
    digest = base64.b64encode(hashlib.sha512(package).digest()).decode()
    release = json.loads(FILES["npm-package"]["package/package.json"])
    release["dist"] = {"tarball": "http://npm.test/greeting.tgz", "integrity": f"sha512-{digest}"}
    index = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
    return {"npm.test/greeting": json.dumps(index).encode(), "npm.test/greeting.tgz": package}


def _crate_index():
    crate = _tar(FILES["crate"])
    release = {"name": "greeting", "vers": "1.0.0", "deps": [], "features": {}}
    release["cksum"] = hashlib.sha256(crate).hexdigest()
    return {
        "crates.test/config.json": b'{"dl": "http://crates.test"}',
        "crates.test/gr/ee/greeting": json.dumps(release).encode(),
        "crates.test/greeting/1.0.0/download": crate,
    }


def _go_proxy():
    pages = {
        "list": b"v1.0.0\n",
        "v1.0.0.info": b'{"Version": "v1.0.0"}',
        "v1.0.0.mod": FILES["go-module"]["example.org/greeting@v1.0.0/go.mod"].encode(),
        "v1.0.0.zip": _zip(FILES["go-module"]),
    }
    return {f"go.test/example.org/greeting/@v/{name}": page for name, page in pages.items()}


def _maven_file(name):
    path = _MAVEN_REPOSITORY / name.lstrip("/").removesuffix(".sha1")
    if ".." in path.parts or not path.is_file():
        return None
    content = path.read_bytes()
    return hashlib.sha1(content).hexdigest().encode() if name.endswith(".sha1") else content


def _create_repository(folder, files):
    write_files(folder, files)
    script = """
        git init -q -b main; git add -A
        git -c user.name=test -c user.email=test@example.org commit -qm served; git tag v1
    """
    subprocess.run(["sh", "-ec", script], cwd=folder, env={"PATH": "/usr/bin:/bin"}, check=True)


def _zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def _tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text.encode())
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()
