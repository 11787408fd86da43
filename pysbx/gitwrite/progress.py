"""The files in which git notes a merge, a rebase or a bisection, and what each may hold.

A file that is not listed here does not come back. `rebase-apply`, which `git am` uses, is not
listed: it holds patches, and options for applying them.
"""

import os
import re

from pysbx.gitwrite import forms
from pysbx.gitwrite.object_import import ObjectImport
from pysbx.gitwrite.objects import RefusedError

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
    **dict.fromkeys(("ORIG_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD"), _COMMIT),
    **dict.fromkeys(("MERGE_AUTOSTASH", "BISECT_HEAD", "BISECT_EXPECTED_REV"), _COMMIT),
    **dict.fromkeys(("sequencer/head", "sequencer/abort-safety", "AUTO_MERGE"), _COMMIT),
    **dict.fromkeys(("COMMIT_EDITMSG", "TAG_EDITMSG", "MERGE_MSG", "SQUASH_MSG"), _TEXT),
    **dict.fromkeys(("BISECT_ANCESTORS_OK", "BISECT_FIRST_PARENT", "BISECT_NAMES"), _FLAG),
    **dict.fromkeys(("BISECT_LOG", "info/exclude"), _TEXT),
    "MERGE_HEAD": _COMMITS,
    "MERGE_MODE": rb"(?:no-ff)?",
    "FETCH_HEAD": rb"(?:<id>\t(?:not-for-merge)?\t[^\n\0]*\n)*",
    "BISECT_START": rb"(?!-)[^\0- :^~]+\n",
    "BISECT_TERMS": rb"(?:\w[\w-]*\n){2}",
    "sequencer/opts": rb"\[options\]\n(?:\t(?:(?:%s) = (?:true|false)|mainline = [0-9]+|%s|%s)\n)*"
    % (_SEQUENCER_SWITCH, b"strategy = " + _STRATEGY, b"strategy-option = " + _STRATEGY_OPTION),
    **{f"rebase-merge/{name}": form for name, form in _OF_A_REBASE.items()},
}
_LISTS_OF_STEPS = ("rebase-merge/git-rebase-todo", "sequencer/todo")
# All of git's steps but `exec`. git checks the names of labels and refs itself.
_STEP = (
    rb"[ \t]*(?:#.*|noop|b(?:reak)?|u(?:pdate-ref)? refs/heads/.*"
    rb"|(?:[prefsdltm]|pick|revert|reword|edit|fixup|squash|drop|label|reset|merge)[ \t].*)?"
)
_MAX_SIZE = 2**24


def is_listed(path: str) -> bool:
    return path in _FORMS or path in _LISTS_OF_STEPS


def checked(path: str, content: bytes, importer: ObjectImport) -> bytes:
    """Return what may come back of a listed file, after taking the objects that it names."""
    if len(content) > _MAX_SIZE:
        raise RefusedError("it has more than 16 MiB")
    if path in _LISTS_OF_STEPS:
        return b"\n".join([line for line in content.split(b"\n") if re.fullmatch(_STEP, line)])
    form, name = _FORMS[path], forms.hex_pattern(importer.hash_size)
    if not re.fullmatch(form.replace(b"<id>", name).replace(b"<ref>", rb"refs/heads/\S+"), content):
        raise RefusedError("it holds what pysbx does not know to be harmless")
    refs = re.findall(rb"refs/\S+", content) if b"<ref>" in form else []
    if not all(forms.is_ref_name(os.fsdecode(ref)) for ref in refs):
        raise RefusedError("it names no branch")
    names = re.findall(rb"(?m)^(%s)(?: (%s))?\b" % (name, name), content) if b"<id>" in form else []
    for each in filter(any, [forms.from_hex(text) for pair in names for text in pair]):
        if _kind_behind_tags(each, importer) != ("tree" if path == "AUTO_MERGE" else "commit"):
            raise RefusedError("it names no commit")
    return content


def _kind_behind_tags(name: bytes, importer: ObjectImport) -> str:
    return "commit" if (kind := importer.take(name)) == "tag" else kind
