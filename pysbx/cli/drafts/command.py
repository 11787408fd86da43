"""`pysbx draft` and `pysbx clean`."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pysbx._errors import SandboxError
from pysbx.api.draft import Change, Draft, find_workspace, open_store
from pysbx.cli.drafts.facts import as_json
from pysbx.cli.output import JSON_VERSION, say
from pysbx.cli.parser import Arguments
from pysbx.gitwrite.lease import clean_git_copies
from pysbx.relay.output import write_all
from pysbx.store.inventory import list_drafts
from pysbx.store.lasting_tmp import LastingTmp
from pysbx.store.private import PrivateLayer, private_layers
from pysbx.store.review import reviewing
from pysbx.store.writer import Progress

_MAX_NAMED = 100


def main(arguments: Arguments) -> int:
    verbs = {"list": _list, "diff": _diff, "apply": _apply, "fork": _fork, "discard": _discard}
    (verbs[arguments.verb] if arguments.verb else _clean)(arguments)
    return 0


def _draft(arguments: Arguments) -> Draft:
    return Draft(arguments.name, workspace=arguments.workspace)


def _print_json(workspace: str, **fields: object) -> None:
    print(json.dumps({"version": JSON_VERSION, "workspace": workspace, **fields}, indent=2))


def _list(arguments: Arguments) -> None:
    store, workspace = open_store(), find_workspace(arguments.workspace)
    store.reclaim()
    drafts = list_drafts(store, workspace)
    if arguments.json:
        _print_json(workspace, drafts=[each._asdict() for each in drafts])
    elif drafts:
        from pysbx.cli.drafts.drawing import draw_list

        draw_list(drafts)
    else:
        say(f"the workspace {workspace} has no drafts.")


def _diff(arguments: Arguments) -> None:
    draft = _draft(arguments)
    with reviewing(draft._folder) as review:
        if arguments.json:
            changes = [as_json(review, each, arguments.stat) for each in review.listed()]
            _print_json(draft.workspace, draft=draft.name, changes=changes)
        elif arguments.stat or os.isatty(1):
            from pysbx.cli.drafts.drawing import draw_diff, draw_stat

            (draw_stat if arguments.stat else draw_diff)(review)
        else:
            from pysbx.store.patch import patch

            for piece in patch(review):
                write_all(1, piece, None)
            reasons = review.left_out
            listed = [each for each in review.listed() if each.path in reasons]
            _say_left_out([Change(each.path, each.kind, reasons[each.path]) for each in listed])


def _apply(arguments: Arguments) -> None:
    warnings: list[str] = []
    try:
        with _progress_bar() as progress:
            left_out = _draft(arguments)._apply(arguments.paths or ["."], progress, warnings.append)
    finally:
        say(*[f"warning: {each}" for each in warnings])
    _say_left_out(left_out)


def _fork(arguments: Arguments) -> None:
    _draft(arguments).fork(arguments.new)


def _discard(arguments: Arguments) -> None:
    _draft(arguments).discard()


@contextmanager
def _progress_bar() -> Iterator[Progress | None]:
    if not sys.stderr or not sys.stderr.isatty():
        yield None
        return
    from pysbx.cli.drafts.drawing import progress_bar

    with progress_bar() as progress:
        yield progress


def _say_left_out(changes: list[Change]) -> None:
    say(*[f"left out {each.path}: {each.left_out}." for each in changes[:_MAX_NAMED]])
    if len(changes) > _MAX_NAMED:
        say(f"left out {len(changes) - _MAX_NAMED:,} more, which `pysbx draft diff --stat` lists.")


def _clean(arguments: Arguments) -> None:
    store, workspace = open_store(), find_workspace(arguments.workspace)
    store.reclaim()
    clean_git_copies(store, workspace, lambda message: say(f"warning: {message}"))
    layers: dict[str, PrivateLayer | LastingTmp] = {**private_layers(store, workspace)}
    if (tmp := LastingTmp(store, workspace)).exists():
        layers["/tmp"] = tmp
    in_use = [path for path, layer in layers.items() if not layer.remove()]
    say(*[f"removed the private layer over {path}." for path in layers if path not in in_use])
    if not layers:
        say(f"the workspace {workspace} has no private layers.")
    if in_use:
        raise SandboxError(
            f"the private layer over {' and '.join(in_use)} is in use by a sandbox.",
            fix="wait until that has ended, and clean again",
        )
