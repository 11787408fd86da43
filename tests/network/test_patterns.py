import pytest

from pysbx._errors import ProfileError
from pysbx.policy.domains import check_pattern, normalise_host, parse_pattern


@pytest.mark.parametrize(
    ("pattern", "host", "matches"),
    [
        ("example.org", "example.org", True),
        ("example.org", "a.example.org", False),
        ("example.org", "example.org.test", False),
        ("example.org", "examplexorg", False),
        ("*.example.org", "a.example.org", True),
        ("*.example.org", "a.b.example.org", True),
        ("*.example.org", "example.org", False),
        ("*.example.org", "badexample.org", False),
        ("**.example.org", "example.org", True),
        ("**.example.org", "a.b.example.org", True),
        ("**.example.org", "badexample.org", False),
        ("cdn?.example.org", "cdn1.example.org", True),
        ("cdn?.example.org", "cdn12.example.org", False),
        ("*", "example.org", True),
        ("*", "2001:db8::1", True),
        ("example.org:443", "example.org", True),
        ("example.org:80", "example.org", False),
        ("*:80", "example.org", False),
        ("[::1]:443", "::1", True),
    ],
)
def test_what_a_pattern_matches_on_port_443(pattern, host, matches):
    assert parse_pattern(pattern).matches(host, 443) is matches


@pytest.mark.parametrize(
    ("text", "normal"),
    [
        (" Example.ORG. ", "example.org"),
        ("*.Example.org.:0443", "*.example.org:443"),
        ("**.bücher.example", "**.xn--bcher-kva.example"),
        ("**", "*"),
        ("0:0::1", "[::1]"),
        ("[::ffff:192.0.2.1]:80", "192.0.2.1:80"),
    ],
)
def test_a_pattern_has_one_spelling(text, normal):
    assert check_pattern(text, deny=False) == normal
    assert check_pattern(normal, deny=False) == normal


@pytest.mark.parametrize(
    "text",
    [
        *["", ".", ".example.org", "a..example.org", "a b.org", "{a,b}.org", "[ab].org", "a\\.org"],
        *["https://example.org", "example.org/path", "me@example.org", "192.0.2.0/24"],
        *["example.org:", "example.org:0", "example.org:65536", "example.org:*", "[[::1]"],
        *["\N{FULLWIDTH ASTERISK}.*.org", "bü*.example"],
    ],
)
def test_a_bad_pattern_names_the_option_and_the_forms(text):
    with pytest.raises(ProfileError, match=r"--allow-domain .* is not a domain pattern.*\ngive a"):
        check_pattern(text, deny=False)


@pytest.mark.parametrize("text", ["*", "**", "*."])
def test_denying_everything_is_an_error(text):
    with pytest.raises(ProfileError, match="would refuse every host"):
        check_pattern(text, deny=True)


def test_one_port_can_be_denied_everywhere():
    assert check_pattern("*:22", deny=True) == "*:22"


def full_width(text):
    return "".join(chr(ord(character) + 0xFEE0) for character in text)


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("EXAMPLE.org.", "example.org"),
        ("_srv.example.org", "_srv.example.org"),
        ("faß.example", "xn--fa-hia.example"),
        ("exam\N{SOFT HYPHEN}ple\N{IDEOGRAPHIC FULL STOP}org", "example.org"),
        (full_width("example.org"), "example.org"),
        (full_width("192.0.2.1"), "192.0.2.1"),
        ("192.0.2.1.", "192.0.2.1"),
        ("2001:DB8:0::1", "2001:db8::1"),
        ("::ffff:7f00:1", "127.0.0.1"),
    ],
)
def test_a_host_has_one_spelling(text, host):
    assert normalise_host(text) == host


@pytest.mark.parametrize(
    "text",
    [
        *["127.1", "2130706433", "0x7f000001", "0x7f.0.0.1", "0177.0.0.1", "127.0.0.01", "0"],
        *["a.org\0.example.org", "a.org\n", "a.org ", "a.org..", "a%2e.org", "-a.org", "*.org", ""],
        *["fe80::1%lo", "[::1]", "a" * 64 + ".org", "a." * 127 + "org"],
        full_width("2001:db8:0::1"),
        full_width("a.org/") + ".example.org",
    ],
)
def test_a_host_that_a_resolver_could_read_otherwise_is_invalid(text):
    with pytest.raises(ValueError, match=r"it |name|label"):
        normalise_host(text)


def test_a_wildcard_in_an_address_matches_no_name():
    pattern = parse_pattern("192.0.2.*")
    assert pattern.matches("192.0.2.7", 443)
    assert not pattern.matches("192.0.2.example.org", 443)
