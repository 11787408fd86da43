"""`pysbx draft`, `pysbx undo` and `pysbx clean`."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain

from pysbx._errors import SandboxError
from pysbx._records import EXIT_SET_ASIDE
from pysbx._text import counted
from pysbx.api.applying import ref_changes
from pysbx.api.draft import (
    Change,
    Draft,
    as_comments,
    describe_refs,
    find_workspace,
    left_out_of,
    open_store,
)
from pysbx.api.undoing import operations, take_back
from pysbx.cli.drafts.facts import as_json
from pysbx.cli.output import JSON_VERSION, say
from pysbx.cli.parser import Arguments
from pysbx.gitwrite.drafts import clean_git_copies
from pysbx.history.checkpoint import OF_A_RUN
from pysbx.relay.output import write_all
from pysbx.store.inventory import advice_after_a_rename, list_drafts
from pysbx.store.lasting_tmp import LastingTmp
from pysbx.store.private import PrivateLayer, private_layers
from pysbx.store.private_home import PrivateHome, private_homes
from pysbx.store.writer import Progress

_MAX_NAMED = 100


def main(arguments: Arguments) -> int:
    if arguments.action == "undo":
        return _list_operations(arguments) if arguments.list else _undo(arguments)
    if arguments.verb == "apply":
        return _apply(arguments)
    verbs = {"list": _list, "diff": _diff, "fork": _fork, "discard": _discard}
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
        say(*filter(None, [advice_after_a_rename(store, workspace)]))


def _diff(arguments: Arguments) -> None:
    draft = _draft(arguments)
    with draft._reviewing() as review:
        refs = ref_changes(draft._folder)
        if arguments.json:
            changes = [as_json(review, each, arguments.stat) for each in review.listed()]
            in_git = [each._asdict() | {"left_out": each.left_out or None} for each in refs]
            _print_json(draft.workspace, draft=draft.name, changes=changes, refs=in_git)
        elif arguments.stat or os.isatty(1):
            from pysbx.cli.drafts.drawing import draw_diff, draw_lines, draw_stat

            draw_lines(describe_refs(refs))
            (draw_stat if arguments.stat else draw_diff)(review)
        else:
            from pysbx.store.patch import patch

            for piece in chain([as_comments(refs)], patch(review)):
                write_all(1, piece, None)
            reasons = review.left_out
            listed = [each for each in review.listed() if each.path in reasons]
            _say_left_out([Change(each.path, each.kind, reasons[each.path]) for each in listed])
            _say_some([f"conflict in {path}: {why}." for path, why in review.conflicts.items()])


def _apply(arguments: Arguments) -> int:
    with _reporting() as (progress, warn):
        outcome = _draft(arguments)._apply(
            arguments.paths or ["."], arguments.force, progress, warn
        )
    say(*describe_refs([each for each in outcome.refs if not each.left_out]))
    return _say_left_out(left_out_of(outcome))


def _undo(arguments: Arguments) -> int:
    with _reporting() as (progress, warn):
        undone = take_back(find_workspace(arguments.workspace), progress, warn)
    count = counted(sum(len(outcome.applied) for outcome in undone.outcomes), "path")
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(undone.created))
    say(f"took back {undone.record.what} of {when}: {count}. Another `pysbx undo` does it again.")
    refs = [each for outcome in undone.outcomes for each in outcome.refs]
    _say_some(describe_refs([each for each in refs if not each.left_out]))
    if undone.record.what == OF_A_RUN:
        say("ignored files and other repositories are not restored: a checkpoint leaves them out.")
    status = _say_left_out([each for outcome in undone.outcomes for each in left_out_of(outcome)])
    if any(each.left_out for each in refs):
        say(f"to set those refs back too: pysbx draft apply {undone.record.draft.name} --force")
    return status


def _list_operations(arguments: Arguments) -> int:
    workspace = find_workspace(arguments.workspace)
    if records := operations(workspace):
        from pysbx.cli.drafts.drawing import draw_operations

        draw_operations(records)
    else:
        say(f"there is nothing to undo in {workspace}.")
    return 0


def _fork(arguments: Arguments) -> None:
    _draft(arguments).fork(arguments.new)


def _discard(arguments: Arguments) -> None:
    changes, refs = _draft(arguments)._discard(lambda message: say(f"warning: {message}"))
    files = [f"{each.kind} {each.path}" for each in changes[len(refs) :]]
    if lines := [*describe_refs(refs), *files]:
        say(f"discarded the draft {arguments.name}, and with it these changes:")
        _say_some([f"  {line}" for line in lines])


@contextmanager
def _reporting() -> Iterator[tuple[Progress | None, Callable[[str], None]]]:
    """Yield what shows progress, and what takes warnings. Those are said after the bar has gone."""
    with ExitStack() as stack:
        warnings: list[str] = []
        stack.callback(lambda: say(*[f"warning: {each}" for each in warnings]))
        progress = None
        if sys.stderr and sys.stderr.isatty():
            from pysbx.cli.drafts.drawing import progress_bar

            progress = stack.enter_context(progress_bar())
        yield progress, warnings.append


def _say_left_out(changes: list[Change]) -> int:
    """Name what was not done, and return the status to exit with."""
    _say_some([f"left out {each.path}: {each.left_out.rstrip('.')}." for each in changes])
    return EXIT_SET_ASIDE if changes else 0


def _say_some(lines: list[str]) -> None:
    say(*lines[:_MAX_NAMED])
    if len(lines) > _MAX_NAMED:
        say(f"and {len(lines) - _MAX_NAMED:,} more.")


def _clean(arguments: Arguments) -> None:
    store, workspace = open_store(), find_workspace(arguments.workspace)
    store.reclaim()
    clean_git_copies(store, workspace, lambda message: say(f"warning: {message}"))
    layers: dict[str, PrivateLayer | PrivateHome | LastingTmp]
    layers = {**private_layers(store, workspace), **private_homes(store, workspace)}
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
