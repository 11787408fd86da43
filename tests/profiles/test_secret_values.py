import pytest

from pysbx.policy.secret_values import is_secret_variable, without_secrets, xml_without_secrets
from pysbx.policy.secrets import is_secret_store

SECRET_NAMES = """GH_TOKEN AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID PGPASSWORD MYSQL_PWD DB_PASS
    OPENAI_API_KEY npm_config__authToken SENTRY_DSN BW_SESSION OP_SESSION_me REDISCLI_AUTH"""
PLAIN_NAMES = """PWD OLDPWD PATH SSH_AUTH_SOCK GIT_AUTHOR_NAME GIT_CONFIG_KEY_0 MAX_TOKENS
    TOKENIZERS_PARALLELISM XDG_SESSION_TYPE SSH_ASKPASS PYTHON_KEYRING_BACKEND KEYBOARD_LAYOUT"""


def test_variables_are_told_apart_by_name():
    assert [name for name in SECRET_NAMES.split() if not is_secret_variable(name, "x")] == []
    assert [name for name in PLAIN_NAMES.split() if is_secret_variable(name, "x")] == []


@pytest.mark.parametrize(
    ("value", "is_secret"),
    [
        ("redis://:pw@example.org", True),
        ("https://example.org https://me:p@w@example.org/x", True),
        (f"https://{'t' * 40}@example.org/a.git", True),
        ("jdbc:postgresql://example.org/db?password=x", True),
        ("ssh://git@example.org:22/a.git", False),
        ("https://example.org:8443/@scope/name", False),
    ],
)
def test_variables_are_told_apart_by_value(value, is_secret):
    assert is_secret_variable("PLACE", value) == is_secret


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("\ufeff_auth=S\r\nalways-auth=true\r\n", "always-auth=true\r\n"),
        ("; //example.org/:_password=S\na=1", "a=1"),
        ("npmScopes:\n  a:\n    npmAuthToken: S\n    url: u\n", "npmScopes:\n  a:\n    url: u\n"),
        ("npmAuthToken:\n  S\nb: 1\n", "b: 1\n"),
        ("password: |\n  S\n  S\nb: 1\n", "b: 1\n"),
        ('token = """\nS\n"""\nb = 1\n', "b = 1\n"),
        ('scope = { url = "u", token = "S" }\nb = 1\n', "b = 1\n"),
        ("[http]\n\textraheader = Basic S\n\tb = 1\n", "[http]\n\tb = 1\n"),
        ('[url "https://me:S@example.org/"]\n', '[url "https://example.org/"]\n'),
        ("repo.password:S\nrepo.user:me\n", "repo.user:me\n"),
        ("url=https://auth.example.org:8443/\n", "url=https://auth.example.org:8443/\n"),
    ],
)
def test_settings_lose_their_secrets_and_nothing_else(text, left):
    assert without_secrets(text) == left


def test_xml_settings_lose_their_secrets():
    text = "<a><id>x</id><passphrase>S</passphrase><apikeys><add value='S'/></apikeys></a>"
    assert xml_without_secrets(text) == "<a><id>x</id></a>"


def test_a_store_is_known_whether_or_not_it_exists(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert all(is_secret_store(f"{tmp_path}/{name}") for name in (".ssh/a", ".cargo", ".a_history"))
    assert not any(is_secret_store(f"{tmp_path}/{name}") for name in (".cargo/registry", "notes"))
