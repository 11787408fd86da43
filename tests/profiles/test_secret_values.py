import pytest

from pysbx.plan.home.redaction import without_secrets
from pysbx.policy.secret_values import is_secret_variable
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
        ("3f786850e387550fdab836ed7e6dc881", True),
        ("q3Zt9XbL/u7RkPw2VfNc8+HsYd4JmGe6TaKx1oBi", True),
        ("/nix/store/b6gvzjyb2pg0kjfwrjmg1vfhh54ad73z-firefox-33.1/bin:/tmp/tmp.Xk3Lm9Qz2B", False),
        ("-Xmx2g -XX:+UseG1GC -XX:MaxRAMPercentage=75 -XX:+HeapDumpOnOutOfMemoryError", False),
        ("x86_64-unknown-linux-gnu-Release-2024", False),
        ("ssh://git@example.org:22/a.git", False),
        ("https://example.org:8443/@scope/name", False),
    ],
)
def test_variables_are_told_apart_by_value(value, is_secret):
    assert is_secret_variable("PLACE", value) == is_secret


@pytest.mark.parametrize(
    ("kind", "text", "left"),
    [
        ("flat", "\ufeff_auth=S\r\n  always-auth=true\r\n", "always-auth=true\n"),
        ("flat", "; //example.org/:_password=S\n@a:registry=u", "@a:registry=u\n"),
        ("flat", "# kept\r\nurl=https://auth.example.org:8443/\r\n", None),
        ("properties", "repo.password:S\nkey = a\\\n  S\nrepo.user = me\n", "repo.user=me\n"),
        ("ini", "[a]\nurls =\n  https://me:S@b/\n  c\n", "[a]\nurls=\n    https://b/\n    c\n"),
        ("toml", 'token = """\nS\n"""\nb = [\n1,\n]\n', '"b" = [1]\n'),
        ("toml", '[a]\ns = { url = "u", token = "S" }', '"a" = { "s" = { "url" = "u" } }\n'),
        ("toml", 'token = "S', ""),
        ("text", "npmAuthToken:\n  S\nb: 1\n", ""),
        ("text", "Host a\n  PasswordAuthentication no\n  IdentityFile ~/.ssh/key\n", None),
        ("git", "[http]\n\textraheader = Basic S\n\tb = 1\n", '[http]\n\tb = "1"\n'),
        ("git", '[url "https://me:S@a/"]\nb=\\"\n', '[url "https://a/"]\n\tb = "\\""\n'),
        ("git", "[a]\n# token = S\nb\n", '[a]\n\tb = "true"\n'),
        ("git", "[alias]\npat = add -p\n[credential]\nhelper = store\n", None),
        ("xml", "<a><i>x</i><passphrase>S</passphrase><!-- S --></a>", "<a><i>x</i></a>"),
        ("xml", "<a><add key='ClearTextPassword' value='S'/></a>", "<a />"),
        ("xml", "<a><password>S</a>", ""),
    ],
)
def test_settings_lose_their_secrets_and_nothing_else(kind, text, left):
    assert without_secrets(text.encode(), kind).decode() == (text if left is None else left)


def test_a_store_is_known_whether_or_not_it_exists(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert all(is_secret_store(f"{tmp_path}/{name}") for name in (".ssh/a", ".cargo", ".a_history"))
    assert not any(is_secret_store(f"{tmp_path}/{name}") for name in (".cargo/registry", "notes"))
