import contextlib
import json
import socket
import threading

import pytest
from network.rig import request_for, response_on
from network.servers import PATIENCE, answering, mirror, read_head, read_to_end, reset


@pytest.fixture
def url_of(serve):
    return lambda handle: f"http://site.example.org:{serve(handle).port}"


def seen_by_site(client):
    return json.loads(response_on(client).body)


def test_the_site_gets_the_checked_host_and_no_hop_by_hop_header(proxy, url_of):
    url = url_of(mirror)
    dropped = ["Proxy-Authorization: x", "Connection: X-Hop, Host", "X-Hop: 1", "Upgrade: h2c"]
    seen = seen_by_site(proxy.send(request_for(f"{url}?q#part", "GET", "X-Kept: 1", *dropped)))
    assert seen["path"] == "/?q"
    host = url.removeprefix("http://")
    assert seen["headers"] == {"host": host, "x-kept": "1", "connection": "close"}


def test_every_request_on_a_kept_alive_connection_is_checked(proxy, serve):
    site = serve(mirror)
    client = proxy.connect()
    for name, status in [("site", 200), ("other", 403), ("site", 200), ("other", 403)]:
        client.sendall(request_for(f"http://{name}.example.org:{site.port}/").encode())
        assert response_on(client).status == status
    assert len(site.connections) == len(proxy.denials) == 2


def test_pipelined_requests_are_checked_and_answered_in_order(proxy, url_of):
    url = url_of(mirror)
    client = proxy.send("".join(map(request_for, [url, url.replace("site", "other"), url])))
    client.shutdown(socket.SHUT_WR)
    answers = read_to_end(client).split(b"HTTP/1.1 ")[1:]
    assert [answer[:3] for answer in answers] == [b"200", b"403", b"200"]


def test_the_body_of_a_refused_request_is_never_read_as_a_request(proxy, serve):
    site = serve(mirror)
    body = request_for(f"http://site.example.org:{site.port}/")
    head = request_for("http://other.example.org/", "POST", f"Content-Length: {len(body)}")
    assert read_to_end(proxy.send(head + body)).count(b"HTTP/1.1 ") == 1
    assert site.connections == []


def test_a_large_body_goes_up_and_comes_down(proxy, url_of):
    body = "0123456789" * 300_000
    head = request_for(url_of(mirror), "POST", f"Content-Length: {len(body)}")
    assert seen_by_site(proxy.send(head + body))["body"] == body


def test_a_request_with_two_framings_goes_on_with_one(proxy, url_of):
    framings = ["Content-Length: 1", "Transfer-Encoding: chunked", "Connection: Transfer-Encoding"]
    request = request_for(url_of(mirror), "POST", *framings) + "3\r\nabc\r\n0\r\n\r\n"
    seen = seen_by_site(proxy.send(request))
    assert seen["body"] == "abc"
    assert "content-length" not in seen["headers"]


def test_expect_continue(proxy, url_of):
    headers = ["Expect: 100-continue", "Content-Length: 2"]
    client = proxy.send(request_for(url_of(mirror), "POST", *headers))
    assert read_head(client).startswith(b"HTTP/1.1 100")
    client.sendall(b"ok")
    assert seen_by_site(client)["body"] == "ok"


@pytest.mark.parametrize(("name", "status"), [("site", b"200"), ("other", b"403")])
def test_the_answer_to_head_has_no_body(proxy, url_of, name, status):
    url = url_of(mirror).replace("site", name)
    answer = read_to_end(proxy.send(request_for(url, "HEAD", "Connection: close")))
    assert answer.startswith(b"HTTP/1.1 " + status)
    assert answer.endswith(b"\r\n\r\n")


def test_an_answer_that_ends_with_its_connection_is_complete(proxy, url_of):
    assert proxy.get(url_of(answering(b"HTTP/1.0 200 OK\r\n\r\nall"))).body == b"all"


def test_an_old_client_gets_no_chunks(proxy, url_of):
    chunked = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\nall\r\n0\r\n\r\n"
    client = proxy.send(f"GET {url_of(answering(chunked))} HTTP/1.0\r\n\r\n")
    assert read_to_end(client).endswith(b"\r\n\r\nall")


def test_an_answer_may_come_before_the_body_is_sent(proxy, url_of):
    url = url_of(answering(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n"))
    client = proxy.send(request_for(url, "POST", "Content-Length: 1000000"))
    assert response_on(client).status == 413


def test_a_cut_off_answer_does_not_look_whole(proxy, url_of):
    url = url_of(answering(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n"))
    with pytest.raises(ConnectionResetError):
        read_to_end(proxy.send(f"GET {url} HTTP/1.0\r\n\r\n"))


@pytest.mark.parametrize("answer", [b"", b"SSH-2.0\r\n\r\n", b"HTTP/1.1 101 Switching\r\n\r\n"])
def test_a_bad_answer_is_a_502(proxy, url_of, answer):
    assert proxy.get(url_of(answering(answer))).status == 502


def test_a_client_that_does_not_read_holds_back_the_site(proxy, url_of):
    held_back = threading.Event()

    def flood(connection):
        read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        connection.settimeout(0.3)
        try:
            for _ in range(256):
                connection.sendall(bytes(1 << 20))
        except TimeoutError:
            held_back.set()

    proxy.send(request_for(url_of(flood)))
    assert held_back.wait(PATIENCE)


def test_a_client_that_dies_releases_a_silent_site(proxy, url_of):
    asked, released = threading.Event(), threading.Event()

    def say_nothing(connection):
        read_head(connection)
        asked.set()
        with contextlib.suppress(ConnectionResetError):
            connection.recv(1)
        released.set()

    client = proxy.send(request_for(url_of(say_nothing)))
    assert asked.wait(PATIENCE)
    reset(client)
    assert released.wait(PATIENCE)
