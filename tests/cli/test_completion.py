"""Completion: the answers as data, and then Tab in real shells."""

import re

import pytest
from terminal.console import Console

from pysbx.cli.completion.command import answer
from pysbx.policy.options import OPTIONS


def offered(line, shell="zsh"):
    return [each.partition("\t")[0] for each in answer(shell, ["pysbx", *line.split(" ")])]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("d", ["nothing", "doctor", "draft"]),
        ("completion ", ["nothing", "bash", "zsh"]),
        ("draft -C x diff --", ["nothing", "--help", "--workspace", "--json", "--stat"]),
        ("run --no-such --network o", ["nothing", "off", "on"]),
        ("run --backend=l", ["nothing", "landlock"]),
        ("run -C ", ["folders"]),
        ("run -p read-", ["files", "read-only"]),
        ("run --mount ", ["files"]),
        ("run --timeout ", ["nothing"]),
        ("explain a ", ["files"]),
        ("run -w a ", ["command 4"]),
        ("run -w a -- ", ["command 5"]),
        ("run -w a -- git log --net", ["command 5"]),
        ("run git -w ", ["command 2"]),
    ],
)
def test_answers(line, expected):
    assert offered(line) == expected


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("run --bwrap =", ["nothing", "auto", "system", "bundled"]),
        ("run --bwrap = 'b", ["nothing", "bundled"]),
        ("run --mount a : b --set-env A = b git ", ["command 10"]),
    ],
)
def test_the_pieces_that_bash_cuts_words_into(line, expected):
    assert offered(line, "bash") == expected


def test_every_option_of_the_policy_is_offered():
    assert {flag for option in OPTIONS for flag in option.flags} <= set(offered("run -"))


COMPINIT = "autoload -U compinit; compinit -u -D"
SAVED = "~/.local/share/bash-completion/completions"
BASH_COMPLETION = "/usr/share/bash-completion/bash_completion"
SHELLS = {
    "bash": ("bash --norc --noprofile -i", 'eval "$(pysbx completion bash)"'),
    "bash-completion": (
        "bash --norc --noprofile -i",
        f"mkdir -p {SAVED}; pysbx completion bash > {SAVED}/pysbx; . {BASH_COMPLETION}",
    ),
    "zsh": ("zsh -f -i", f'{COMPINIT}; eval "$(pysbx completion zsh)"'),
    "zsh-fpath": ("zsh -f -i", f"pysbx completion zsh > ~/_pysbx; fpath+=~; {COMPINIT}"),
}
# What is typed before Tab, and the last word of the line afterwards.
TABS = {
    "pysbx doc": "doctor",
    "pysbx run --allow-d": "--allow-domain",
    "pysbx run --network=loo": "--network=loopback",
    "pysbx run --set-env A=b -p min": "minimal",
    "pysbx run -p odd": "odd: $(touch ran)",
    "pysbx run -p ./fi": "./file é",
    "pysbx run --deny=fi": "--deny=file é",
    "pysbx run -C f": "folder a",
    "pysbx draft -C 'folder a' diff ": "attempt",
    "pysbx session stop ": "dev",
    "pysbx run --mount a:b -- sha256s": "sha256sum",
    "pysbx run cat fi": "file é",
}
INNER_TABS = {"pysbx run --network=off -- ls --almost": "--almost-all"}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_in_a_real_shell(user_sbx, shell):
    sbx, (program, set_up) = user_sbx, SHELLS[shell]
    sbx.write("file é")
    sbx.write("folder a/x")
    sbx.write(sbx.home / ".config/pysbx/odd: $(touch ran).toml")
    sbx.run("-C", "folder a", "--draft", "attempt", "true", check=True)
    sbx.write(sbx.home / ".local/state/pysbx/sessions/dev.sock")
    console = Console(sbx)
    try:
        console.resize(24, 200)
        console.start(*program.split())
        console.type(f"""{set_up}; last() {{ echo "<<${{@: -1}}>>"; }}; last ready\r""")
        console.expect("<<ready>>")
        for typed, expected in (TABS | ({} if shell == "bash" else INNER_TABS)).items():
            console.type(f"{typed}\t\x01last \r")  # Ctrl-A goes to the start of the line
            word = re.search("<<(.*)>>", console.expect("<<.*>>"))[1]
            assert word.rstrip("/") == expected, typed
    finally:
        console.hang_up()
    assert not (sbx.workspace / "ran").exists()
