"""Find the files that a setting makes git run."""

import os
from typing import NamedTuple

from pysbx.git.config import Setting

# From githooks(5).
HOOK_NAMES = (
    *("applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit"),
    *("prepare-commit-msg", "commit-msg", "post-commit", "pre-rebase", "post-checkout"),
    *("post-merge", "pre-push", "pre-receive", "update", "proc-receive", "post-receive"),
    *("post-update", "reference-transaction", "push-to-checkout", "pre-auto-gc", "post-rewrite"),
    *("sendemail-validate", "post-index-change", "p4-changelist", "p4-prepare-changelist"),
    *("p4-post-changelist", "p4-pre-submit"),
)
# git hands the values of these keys to a shell.
_COMMANDS = {
    "browser.cmd",
    "core.alternaterefscommand",
    "core.editor",
    "core.fsmonitor",
    "core.gitproxy",
    "core.pager",
    "core.sshcommand",
    "credential.helper",
    "diff.command",
    "diff.external",
    "diff.textconv",
    "difftool.cmd",
    "filter.clean",
    "filter.process",
    "filter.smudge",
    "gc.recentobjectshook",
    "gpg.defaultkeycommand",
    "guitool.cmd",
    "hook.command",
    "imap.tunnel",
    "instaweb.httpd",
    "interactive.difffilter",
    "man.cmd",
    "merge.driver",
    "mergetool.cmd",
    "remote.receivepack",
    "remote.uploadpack",
    "sendemail.cccmd",
    "sendemail.headercmd",
    "sendemail.sendmailcmd",
    "sendemail.tocmd",
    "sequence.editor",
    "tar.command",
    "trailer.cmd",
    "trailer.command",
    "uploadpack.packobjectshook",
}
# The whole value of each of these is a program's name.
_PROGRAMS = {
    "browser.path",
    "core.askpass",
    "difftool.path",
    "gpg.program",
    "man.path",
    "mergetool.path",
    "sendemail.smtpserver",
}
_WRAPPERS = {"env", "exec", "command", "nice", "nohup", "time", "if", "then", "else", "do", "{"}
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_INTERPRETERS = {*_SHELLS, "source", ".", "python", "perl", "ruby", "node", "php", "lua"}
_SCRIPT_ENDINGS = (".sh", ".py", ".pl", ".rb", ".js", ".cjs", ".mjs", ".ts", ".awk", ".sed", ".jar")
_TOP_FOLDER = ("$(git rev-parse --show-toplevel)", "`git rev-parse --show-toplevel`", "$(pwd)")
_SEPARATORS = ";&|()`\n"


class Program(NamedTuple):
    path: str  # absolute, or from the folder where git runs it
    is_certain: bool  # if not, it is an argument, which counts only if it names a script


def programs_in(setting: Setting) -> list[Program]:
    """Return the files that a setting's value names. Those that PATH would find are left out."""
    key, value = setting.key, setting.value
    if key in _PROGRAMS:
        return [Program(os.path.expanduser(value), True)] if "/" in value else []
    is_shell_alias = value[:1] == "!" and (key.startswith("alias.") or key == "submodule.update")
    if key in _COMMANDS or key.startswith("pager.") or is_shell_alias:
        return _programs_in_command(value.removeprefix("!"))
    return []


def is_script(path: str) -> bool:
    return os.path.isfile(path) and (path.endswith(_SCRIPT_ENDINGS) or os.access(path, os.X_OK))


def shell_words(command: str) -> list[str]:
    """Split a command as a shell would, with ";" for each operator that starts another command."""
    words = []
    word: list[str] = []
    quote = ""
    characters = iter(command)
    for character in characters:
        if character == "\\" and quote != "'":
            word.append(next(characters, ""))
        elif character == quote or (not quote and character in "'\""):
            quote = "" if quote else character
        elif quote or character not in f" \t{_SEPARATORS}":
            word.append(character)
        else:
            words += ["".join(word), ";" if character in _SEPARATORS else ""]
            word.clear()
    return [each for each in (*words, "".join(word)) if each]


def _programs_in_command(command: str, depth: int = 0) -> list[Program]:
    for spelling in (*_TOP_FOLDER, "${PWD}", "$PWD"):
        command = command.replace(spelling, ".")
    found = []
    runner: str | None = None  # the program of the command that is being read
    wants_script = False
    previous = ""
    for word in shell_words(command):
        path = _expand_home(word)
        if word == ";":
            runner, wants_script = None, False
        elif runner is None:
            name = word.rpartition("/")[2]
            if "=" in word.partition("/")[0] or name in _WRAPPERS or word[0] == "-":
                continue
            runner = name.rstrip("0123456789.") or name
            wants_script = runner in _INTERPRETERS
            if "/" in word:
                found.append(Program(path, True))
        elif word[0] != "-":
            is_inline = wants_script and previous[:1] == "-" and previous[-1] in "cmeE"
            if is_inline and runner in _SHELLS and depth < 3:
                found += _programs_in_command(word, depth + 1)
            found.append(Program(path, wants_script and previous[:1] != "-"))
            wants_script = False
        previous = word
    return [each for each in found if "$" not in each.path and not _is_syntax(each.path)]


def _is_syntax(word: str) -> bool:
    return word.startswith("%") or word.lstrip("0123456789").startswith(("<", ">"))


def _expand_home(word: str) -> str:
    first, slash, rest = word.partition("/")
    return os.path.expanduser(f"~{slash}{rest}" if first in ("$HOME", "${HOME}") else word)
