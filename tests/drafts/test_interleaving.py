"""The host and some drafts take random steps, and a model of both says what must come of each.

A file is a mode and a few slots, with enough fixed lines between them for any merge to keep them
apart. PYSBX_DRAFT_STEPS=20000 takes at least that many steps.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import pysbx

sys.path.insert(0, str(Path(__file__).parent))
from draft_rig import snapshot
from draft_trials import is_killed_at

FOLDERS = ("d", "e")
PATHS = ("a", "b c", "d/a", "d/b", "e/a")
SLOTS = 3
CONFLICT = object()

paths, drafts = st.sampled_from(PATHS), st.integers(0, 2)
edits = st.sampled_from([*range(SLOTS), *range(SLOTS), "mode", "touch", "delete"])
kills = st.none() | st.integers(0, 60)


class File(NamedTuple):
    mode: int
    slots: tuple

    @property
    def text(self):
        return "".join(f"{slot}\n" + f"fixed {n}\n" * 4 for n, slot in enumerate(self.slots))


class Entry(NamedTuple):
    base: File | None
    version: File | None
    write: int | None = None  # which of the host's writes the base was, if its content is not kept


class Model(NamedTuple):
    entries: dict
    emptied: set  # the folders that it has removed and made again


def merged(entry, host, write, force):
    base, version, known_write = entry
    if host == version or (version == base and known_write is None):
        return host
    if host == base if known_write is None else write == known_write:
        return version
    if known_write is None and base and host and version:
        rows = zip(*((each.mode, *each.slots) for each in (base, host, version)), strict=True)
        parts = [h if v in (b, h) else v if force or h == b else CONFLICT for b, h, v in rows]
        return CONFLICT if CONFLICT in parts else File(parts[0], tuple(parts[1:]))
    return version if force else CONFLICT


def unit_of(path):
    return path.partition("/")[0]


class Workspace(RuleBasedStateMachine):
    steps = 0

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=os.environ["XDG_STATE_HOME"]))
        self.tokens, self.writes = count(), dict.fromkeys(PATHS, 0)
        self.host, self.drafts, self.last = dict.fromkeys(PATHS), {}, None
        for folder in FOLDERS:
            (self.root / folder).mkdir()
        for path in PATHS:
            self.host_edits(path, 0)

    def teardown(self):
        shutil.rmtree(self.root)
        shutil.rmtree(f"{os.environ['XDG_STATE_HOME']}/pysbx", ignore_errors=True)

    def edited(self, path, old, edit):
        """Return a file after an edit, and the script that makes it."""
        if edit == "delete":
            return None, f"rm -f '{path}'"
        if old is None:
            new = File(0o644, tuple(f"new {next(self.tokens)}" for _ in range(SLOTS)))
            return new, f"printf '{new.text}' >'{path}'; chmod 644 '{path}'"
        if edit == "touch":
            return old, f"touch '{path}'"
        if edit == "mode":
            return old._replace(mode=old.mode ^ 0o111), f"chmod {old.mode ^ 0o111:o} '{path}'"
        slot = f"edit {next(self.tokens)}"
        new = old._replace(slots=(*old.slots[:edit], slot, *old.slots[edit + 1 :]))
        return new, f"sed -i 's/^{old.slots[edit]}$/{slot}/' '{path}'"

    def run(self, script, **options):
        pysbx.run(["sh", "-ec", script], "minimal", workspace=self.root, check=True, **options)

    def note(self, changed):
        for path, version in changed.items():
            self.host[path], self.writes[path] = version, self.writes[path] + 1

    def note_operation(self, results):
        if changed := {path: each for path, each in results.items() if each != self.host[path]}:
            self.last = {path: Entry(each, self.host[path]) for path, each in changed.items()}
            self.note(changed)

    def opened(self, number):
        """Return a draft's model as a run finds it: what it has only touched follows the host."""
        model = self.drafts.setdefault(number, Model({}, set()))
        for path, (base, version, write) in list(model.entries.items()):
            if base and base == version != self.host[path] and write is None:
                del model.entries[path]
                if self.host[path] and unit_of(path) in model.emptied:
                    model.entries[path] = Entry(self.host[path], self.host[path])
        return model

    def results(self, entries, force=False):
        return {p: merged(e, self.host[p], self.writes[p], force) for p, e in entries.items()}

    def attempt(self, action, results, kill):
        """Do an apply or an undo, which must change all that the model says, or nothing."""
        before = snapshot(self.root)
        if CONFLICT in results.values():
            with pytest.raises(pysbx.SandboxError, match="collide"):
                action()
            assert snapshot(self.root) == before
            return False
        if kill is None or is_killed_at(kill, action):
            assert action() == []
        self.note_operation(results)
        return True

    @rule(path=paths, edit=edits)
    def host_edits(self, path, edit):
        version, script = self.edited(path, self.host[path], edit)
        subprocess.run(["sh", "-ec", script], cwd=self.root, check=True)
        self.note({path: version})

    @rule(number=drafts, path=paths, edit=edits)
    def a_draft_edits(self, number, path, edit):
        entries, emptied = self.opened(number)
        is_hidden = unit_of(path) in emptied
        entry = entries.get(path) or Entry(*[None if is_hidden else self.host[path]] * 2)
        version, script = self.edited(path, entry.version, edit)
        self.run(script, draft=f"d{number}")
        entries[path] = entry._replace(version=version)
        if entry.base is version is None and (is_hidden or not self.host[path]):
            del entries[path]
        elif entry.base is version is None:  # it has removed the host's newer file with its own
            entries[path] = Entry(None, None, -1)

    @rule(number=drafts, folder=st.sampled_from(FOLDERS))
    def a_draft_empties_a_folder(self, number, folder):
        entries, emptied = self.opened(number)
        self.run(f"rm -r {folder}; mkdir {folder}", draft=f"d{number}")
        for path in (each for each in PATHS if each.startswith(f"{folder}/")):
            if path in entries and entries[path].base:
                entries[path] = entries[path]._replace(version=None)
            elif entries.pop(path, None) is None and self.host[path] and folder not in emptied:
                entries[path] = Entry(self.host[path], None, self.writes[path])
        emptied.add(folder)

    @rule(number=drafts, other=drafts)
    def fork(self, number, other):
        if number in self.drafts and other != number:
            if other in self.drafts:
                pysbx.Draft(f"d{other}", workspace=self.root).discard()
            pysbx.Draft(f"d{number}", workspace=self.root).fork(f"d{other}")
            self.drafts[other] = Model(*(part.copy() for part in self.drafts[number]))

    @rule(number=drafts, unit=st.none() | st.sampled_from(FOLDERS), force=st.booleans(), kill=kills)
    def apply(self, number, unit, force, kill):
        if not (model := self.drafts.get(number)):
            return
        draft, named = pysbx.Draft(f"d{number}", workspace=self.root), [unit] if unit else []
        chosen = {p: e for p, e in model.entries.items() if unit in (None, unit_of(p))}
        listed = {
            path for path, each in self.results(model.entries).items() if each != self.host[path]
        }
        assert {each.path for each in draft.changes()} == listed
        results = self.results(chosen, force)
        if self.attempt(lambda: draft.apply(*named, force=force), results, kill):
            waiting = {unit_of(each.path) for each in draft.changes()}
            model.emptied.intersection_update(waiting)
            for path in list(model.entries):
                if unit_of(path) not in waiting:
                    del model.entries[path]
            if waiting & set(FOLDERS):  # what stays of a folder depends on more than the model has
                draft.discard()
                del self.drafts[number]

    @rule(path=paths, edit=edits)
    def a_checkpointed_run_edits(self, path, edit):
        version, script = self.edited(path, self.host[path], edit)
        self.run(script, checkpoint=True)
        self.note_operation({path: version})
        self.note({path: version})

    @rule(kill=st.none() | st.integers(0, 12))
    def undo(self, kill):
        if self.last is None:
            return
        results = self.results(self.last)
        is_empty = all(each == self.host[path] for path, each in results.items())
        # Had a kill come after the last step, the next call would take the undo back.
        if self.attempt(self.undoing, results, None if is_empty else kill) and is_empty:
            self.last = None

    def undoing(self):
        return pysbx.undo(workspace=self.root)

    @invariant()
    def the_tree_is_the_models(self):
        Workspace.steps += 1
        expected = {p: (oct(0o100000 | f.mode), f.text.encode()) for p, f in self.host.items() if f}
        found = {path: entry[:2] for path, entry in snapshot(self.root).items()}
        assert {p: e for p, e in found.items() if p not in ("", *FOLDERS)} == expected


@pytest.mark.kernel
@pytest.mark.timeout(7200)
def test_interleaved_edits_applies_undos_and_kills(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    chosen = settings(
        max_examples=4,
        stateful_step_count=60,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    for number in count():
        run_state_machine_as_test(seed(number)(lambda: Workspace()), settings=chosen)  # noqa: PLW0108
        if Workspace.steps >= int(os.environ.get("PYSBX_DRAFT_STEPS", "300")):
            break
    print(Workspace.steps, "steps")
