"""The files in which git notes a merge, a rebase or a bisection, and what each may hold.

A file that is not listed here does not come back. `rebase-apply`, which `git am` uses, is not
listed: it holds patches, and options for applying them.
"""

import os
import re

from pysbx._text import printable
from pysbx.gitwrite.errors import RefusedError
from pysbx.gitwrite.refs import is_ref_name

# In these, <id> stands for an object that the real repository must have, and <ref> for a branch.
_TEXT = rb"(?s:.*)"
_COMMIT = rb"<id>\n?"
_COMMITS = rb"(?:<id>[ \n])*"
_NUMBER = rb"[0-9]{1,9}\n?"
_FLAG = rb"\n?"
_QUOTED = rb"'(?:[^'\n\0]|'\\['!]'){0,10000}'"  # each repeat takes memory
_STRATEGY = rb"(?:ort|recursive|resolve|octopus|ours|subtree)"
_STRATEGY_OPTION = rb"(?:ours|theirs|patience|renormalize|no-renames|ignore-[a-z-]+)"
_SEQUENCER_SWITCH = (
    rb"no-commit|edit|signoff|record-origin|allow-[a-z-]+|(?:keep|drop)-redundant-commits"
)

_OF_A_REBASE = {
    **dict.fromkeys(("onto", "orig-head", "stopped-sha", "amend", "autostash"), _COMMIT),
    "squash-onto": _COMMIT,
    **dict.fromkeys(("rewritten-list", "rewritten-pending"), _COMMITS),
    **dict.fromkeys(("msgnum", "end"), _NUMBER),
    **dict.fromkeys(("message", "message-squash", "message-fixup", "patch", "done"), _TEXT),
    **dict.fromkeys(("current-fixups", "git-rebase-todo.backup"), _TEXT),
    **dict.fromkeys(("interactive", "quiet", "verbose", "dropped", "cdate_is_adate"), _FLAG),
    **dict.fromkeys(("drop_redundant_commits", "keep_redundant_commits", "ignore_date"), _FLAG),
    **dict.fromkeys(("reschedule-failed-exec", "no-reschedule-failed-exec"), _FLAG),
    "head-name": rb"(?:<ref>|detached HEAD)\n?",
    "signoff": rb"--signoff\n?",
    "gpg_sign_opt": rb"-S[0-9A-Fa-f]*\n?",
    "allow_rerere_autoupdate": rb"--(?:no-)?rerere-autoupdate\n?",
    "strategy": _STRATEGY + rb"\n?",
    "strategy_opts": rb"""(?: ?["']?(?:--)?%s["']?){0,9}\n?""" % _STRATEGY_OPTION,
    "author-script": rb"(?:GIT_AUTHOR_(?:NAME|EMAIL|DATE)=%s\n){3}" % _QUOTED,
    "refs-to-delete": rb"(?:refs/rewritten/[\w\x80-\xff-]+\n)*",
    "update-refs": rb"(?:<ref>\n<id>\n<id>\n)*",
}
_FORMS = {
    **dict.fromkeys(("sequencer/head", "sequencer/abort-safety"), _COMMIT),
    **dict.fromkeys(("COMMIT_EDITMSG", "TAG_EDITMSG", "MERGE_MSG", "SQUASH_MSG"), _TEXT),
    **dict.fromkeys(("BISECT_ANCESTORS_OK", "BISECT_FIRST_PARENT"), _FLAG),
    **dict.fromkeys(("info/exclude", "info/sparse-checkout"), _TEXT),
    # git 2.30 gives these two to a shell's `eval`, and the first after expanding its patterns.
    "BISECT_NAMES": rb"(?![^*?\[]*[*?\[])(?: %s){0,1000}\n?" % _QUOTED,
    "BISECT_LOG": rb"(?:#[^\n]*\n|git bisect(?: [\w-]+| %s){1,1000}\n){0,10000}" % _QUOTED,
    "MERGE_HEAD": _COMMITS,
    "MERGE_MODE": rb"(?:no-ff)?",
    "FETCH_HEAD": rb"(?:<id>\t(?:not-for-merge)?\t[^\n\0]*\n)*",
    "BISECT_START": rb"(?!-|refs/|pysbx/)[^\0- :^~{]+\n",
    "BISECT_TERMS": rb"(?:\w[\w-]*\n){2}",
    "sequencer/opts": rb"\[options\]\n(?:\t(?:(?:%s) = (?:true|false)|mainline = [0-9]+|%s|%s)\n)*"
    % (_SEQUENCER_SWITCH, b"strategy = " + _STRATEGY, b"strategy-option = " + _STRATEGY_OPTION),
    **{f"rebase-merge/{name}": form for name, form in _OF_A_REBASE.items()},
}
_LISTS_OF_STEPS = ("rebase-merge/git-rebase-todo", "sequencer/todo")
# The host's last word on these counts for nothing: each command writes them anew.
SCRATCH = ("FETCH_HEAD", "COMMIT_EDITMSG", "TAG_EDITMSG")

_HEX = rb"[0-9a-f]{4,64}"
_LABEL = rb"[\w\x80-\xff-]+"
# All of git's steps but `exec`. The group holds the words that may name commits.
_STEPS = (
    rb"(#.*|noop|b|break|(?:u|update-ref) refs/heads/\S+|(?:l|label) %s(?: #.*)?|)" % _LABEL,
    rb"(?:[prefsd]|pick|revert|reword|edit|fixup|squash|drop) (?:-[Cc] )?(%s)(?: .*)?" % _HEX,
    rb"(?:t|reset) (%s|\[new root\])(?: .*)?" % _LABEL,
    rb"(?:m|merge)(?: -[Cc])?((?: %s)+)(?: #.*)?" % _LABEL,
)
_LOOKS_LIKE_A_COMMIT = rb"(?i)(?:.*-g)?%s" % _HEX
_MAX_SIZE = 2**24


def checked(name: str, content: bytes) -> tuple[bytes, set[str]]:
    """Return what may come back of a file, and the objects that it names."""
    if len(content) > _MAX_SIZE:
        raise RefusedError(f"{printable(name)} has more than 16 MiB")
    if name in _LISTS_OF_STEPS:
        return _checked_steps(content)
    form, oid = _FORMS.get(name), rb"(?:[0-9a-f]{64}|[0-9a-f]{40})"
    pattern = form and form.replace(b"<id>", oid).replace(b"<ref>", rb"refs/heads/\S+")
    if form is None or pattern is None or not re.fullmatch(pattern, content):
        raise RefusedError(f"{printable(name[:100])} holds what is not known to be harmless")
    refs = re.findall(rb"refs/\S+", content) if b"<ref>" in form else []
    if not all(is_ref_name(os.fsdecode(ref)) for ref in refs):
        raise RefusedError(f"{name} names no branch")
    pairs = re.findall(rb"(?m)^(%s)(?: (%s))?\b" % (oid, oid), content) if b"<id>" in form else []
    words = [word for pair in pairs for word in pair]
    if name == "BISECT_START" and re.fullmatch(_LOOKS_LIKE_A_COMMIT, content.strip()):
        words = [content.strip()]
    return content, {os.fsdecode(word) for word in words if word.strip(b"0")}


def _checked_steps(content: bytes) -> tuple[bytes, set[str]]:
    """Make a rebase stop in the place of each step that is not known to be harmless."""
    lines: list[bytes] = []
    words: set[bytes] = set()
    for line in content.split(b"\n"):
        if re.fullmatch(_STEPS[0], line):
            lines.append(line)
        elif found := next(filter(None, (re.fullmatch(each, line) for each in _STEPS[1:])), None):
            lines.append(line)
            words.update(found[1].split())
        else:
            lines += (b"# left out by pysbx: " + line, b"break")
    commits = {os.fsdecode(word) for word in words if re.fullmatch(_LOOKS_LIKE_A_COMMIT, word)}
    return b"\n".join(lines), commits
