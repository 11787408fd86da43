"""A bad profile gets one message, with the file, the key and the fix."""

import os

import pytest

from pysbx import ProfileError
from pysbx.policy.load import load_profile


def message_of(action, *arguments, **keywords):
    with pytest.raises(ProfileError) as error:
        action(*arguments, **keywords)
    return str(error.value)


# fmt: off
BAD_FILES = [
    ("denny = []", "FILE: unknown key 'denny'.\ndid you mean deny?"),
    ("allow-domains = []", "did you mean allow_domains?"),
    ("Extends = 'minimal'", "did you mean extends?"),
    ("workspace = '/'", "pass -C or workspace="),
    ("network = 'loopbak'",
     "network in FILE: 'loopbak' is not a valid value.\ndid you mean loopback?"),
    ("network = true", "use one of: off, loopback, proxy, on"),
    ("private_tmp = 'yes'", "private_tmp in FILE: it takes true or false, not 'yes'."),
    ("glob_depth = 0", "glob_depth in FILE: it takes a whole number, 1 or more, not 0."),
    ("glob_depth = [1]", "it takes a whole number"),
    ("allow_ports = [65536]", "allow_ports in FILE: it takes a whole number, 1 to 65535"),
    ("allow_ports = [true]", "it takes a whole number"),
    ("max_file_size = '1,5G'", "'1,5G' is not a size.\nwrite bytes, or a size such as 512M"),
    ("deny = [1]", "deny in FILE: it takes text, not 1."),
    ("deny = ['']", "deny in FILE: it is empty."),
    ('deny = ["a\\u0000"]', "it holds a NUL character"),
    ("deny = ['key ']", "starts or ends with white space, and no such path exists.\nwrite 'key'"),
    ("deny = ['$HOME/.ssh']", "variables are not expanded"),
    ("deny = ['~no-such-user/.ssh']", "starts with the name of no user"),
    ("deny = ['~\\.config']", "has \\ between its folders.\nwrite ~/.config"),
    ("deny = ['.env, .ssh']", "'.env, .ssh' looks like a list"),
    ("deny = ['!*.pub']", "deny in FILE: cannot use the pattern !*.pub"),
    ("write = ['build/**']", "write in FILE: build/** is a pattern, and a write grant takes"),
    ("set_env = ['NAME']", "set_env in FILE: 'NAME' has no value.\nwrite NAME=VALUE"),
    ("unset_env = ['A=b']", "is not the name of a variable"),
    ("deny_domains = ['*']", "deny_domains in FILE: "),
    ("network = 'on'\nallow_domains = ['example.org']",
     "allow_domains in FILE contradicts the network mode on, set by network in FILE"),
    ("extends = [['minimal']]", "extends in FILE: it takes the name of a profile, or a list of"),
    ("extends = ['minimal', 'agent']", "extends in FILE: it leads to two bases, minimal and agent"),
    ("extends = 'readonly'", "did you mean read-only?"),
    ('extends = "a\\u0000.toml"', "extends in FILE: it holds a NUL character"),
    ("extends = 'gone.toml'", "gone.toml does not exist."),
    ("extends = 'p.toml'", "extends leads in a cycle: FILE -> FILE."),
    ("\ndeny = [\u201ckey\u201d]", "FILE is not valid TOML: Invalid value (at line 2, column 9)."),
    ("deny = ['a']\ndeny = ['b']\n", "FILE is not valid TOML: Cannot overwrite a value (at line 2"),
    ("deny = " + "[" * 5000, "FILE is not valid TOML"),
    ("deny = ['clé']".encode("latin-1"), "FILE is not UTF-8 (see byte 11).\nsave it as UTF-8"),
    ("deny = []".encode("utf-16"), "FILE is not UTF-8"),
    ("#" * (2**20 + 1), "the profile FILE is larger than 1 MiB."),
]
# fmt: on


@pytest.mark.parametrize(("content", "message"), BAD_FILES, ids=lambda value: ascii(value[:30]))
def test_a_bad_file(load, workspace, content, message):
    found = message_of(load, content).replace(f"{workspace}/p.toml", "FILE")
    assert message in found
    assert "FILE" in found
    assert len(found.splitlines()) <= 2


def test_a_longer_cycle_is_spelt_out(load, workspace):
    (workspace / "q.toml").write_text("extends = './p.toml'")
    chain = message_of(load, "extends = 'q.toml'").replace(f"{workspace}/", "")
    assert "p.toml -> q.toml -> ./p.toml" in chain


def test_a_misspelt_name_suggests_a_stored_profile(home):
    (home / ".config/pysbx/release.toml").touch()
    assert message_of(load_profile, "relase", None) == (
        f"--profile: 'relase' is neither a built-in profile nor a file in {home}/.config/pysbx.\n"
        "did you mean release?"
    )


@pytest.mark.parametrize("make", [os.mkdir, os.mkfifo])
def test_a_profile_must_be_a_regular_file(make):
    make("p.toml")
    assert "is not a regular file" in message_of(load_profile, "p.toml", None)


def test_a_missing_profile(workspace):
    message = message_of(load_profile, "gone.toml", None)
    assert message == f"cannot read the profile {workspace}/gone.toml: No such file or directory."


def test_bad_options_are_named_as_flags(load):
    assert message_of(load, glob_depth=-1).startswith("--glob-depth: it takes a whole number")
    assert message_of(load, writes=[]) == "unknown option 'writes'.\ndid you mean write?"
    assert "the locale's encoding" in message_of(load, deny=["\ud800"])


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ("", "is not a path"),
        ("gone", "does not exist"),
        ("/etc/passwd", "is not a folder"),
        ("x" * 300, "File name too long"),
    ],
)
def test_a_bad_workspace(named, message):
    assert message in message_of(load_profile, "workspace", named)


def test_a_removed_current_folder(workspace, home):
    workspace.rmdir()
    assert "the current folder has been removed" in message_of(load_profile, "workspace", None)
    assert "the current folder has been removed" in message_of(load_profile, "p.toml", home)


def test_a_private_tmp_cannot_hide_the_workspace():
    message = message_of(load_profile, "workspace", "/tmp", [("private_tmp", True)])
    assert "would hide the workspace" in message


def test_the_command_line_prints_the_message_and_runs_nothing(user_sbx):
    path = user_sbx.write("p.toml", "denny = ['.env']")
    done = user_sbx.run("-p", "p.toml", "--", "echo", "started")
    assert (done.returncode, done.stdout) == (125, "")
    assert done.stderr == f"pysbx: {path}: unknown key 'denny'.\npysbx: did you mean deny?\n"


@pytest.mark.parametrize(
    "text",
    [
        "a." * 100_000 + "a = 1",
        "[" + "a." * 100_000 + "a]",
        '"a" . ' * 100_000 + "a = 1",
        "set_env = { " + "'='." * 100_000 + "a = 1 }",
        'x = """a"""\n' + '"#".' * 100_000 + "a = 1",
    ],
    ids=["bare", "table", "quoted", "inline", "after a long string"],
)
def test_a_huge_dotted_key_is_refused_before_it_is_parsed(tmp_path, monkeypatch, text):
    monkeypatch.delattr("tomllib.loads")
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(ProfileError, match="dotted key of more than 16 parts"):
        load_profile(tmp_path / "p.toml", tmp_path)


def test_dots_in_strings_and_comments_are_no_key(tmp_path):
    dots = "a." * 50
    text = f'# {dots}\nset_env.A = \'{dots}\'\nset_env.B = """\n"{dots}\n{dots}"""'
    (tmp_path / "p.toml").write_text(text)
    assert len(load_profile(tmp_path / "p.toml", tmp_path).environment.set) == 2


@pytest.mark.parametrize("key", ["network", "glob_depth", "read", "clear_env", "set_env.A"])
def test_a_huge_number_is_an_ordinary_refusal(tmp_path, key):
    (tmp_path / "p.toml").write_text(f"{key} = 0x{'f' * 20_000}")
    with pytest.raises(ProfileError, match="so long a number"):
        load_profile(tmp_path / "p.toml", tmp_path)
