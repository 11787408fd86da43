"""A TLS site with something for each real client to fetch."""

import http.server
import io
import json
import ssl
import subprocess
import tarfile
import zipfile


def make_site(folder):
    """Fill the folder, and return a handler that serves it. Clients trust `cert.pem`."""
    (folder / "hello").write_text("hello\n")
    _add_repository(folder)
    _add_wheel(folder)
    _add_npm_package(folder)
    return behind_tls(folder, lambda secure: _Files(secure, ("", 0), None, directory=folder))


def behind_tls(folder, handle_plain, hosts=("localhost", "other.localhost")):
    """Return a handler that adds TLS to another, with a new `cert.pem` in this folder."""
    key, certificate = folder / "key.pem", folder / "cert.pem"
    request = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    names = f"-subj /CN={hosts[0]} -addext subjectAltName=DNS:{',DNS:'.join(hosts)}"
    names += " -addext basicConstraints=CA:FALSE"  # rustls takes no authority for a server
    command = [*request.split(), *names.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    def handle(connection):
        with context.wrap_socket(connection, server_side=True) as secure:
            handle_plain(secure)

    return handle


class _Files(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def _add_repository(folder):
    script = """
        git init -q -b main source && cp hello source && git -C source add hello
        git -C source -c user.name=test -c user.email=test@example.org commit -q -m hello
        git clone -q --bare source hello.git && git -C hello.git update-server-info
    """
    environ = {"PATH": "/usr/local/bin:/usr/bin:/bin"}
    subprocess.run(["sh", "-ec", script], cwd=folder, env=environ, check=True)


def _add_wheel(folder):
    project = folder / "simple" / "hello"
    project.mkdir(parents=True)
    with zipfile.ZipFile(project / "hello-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr(
            "hello-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: hello\nVersion: 1\n"
        )
        wheel.writestr("hello-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")


def _add_npm_package(folder):
    manifest = json.dumps({"name": "hello", "version": "1.0.0"}).encode()
    entry = tarfile.TarInfo("package/package.json")
    entry.size = len(manifest)
    with tarfile.open(folder / "hello.tgz", "w:gz") as package:
        package.addfile(entry, io.BytesIO(manifest))
