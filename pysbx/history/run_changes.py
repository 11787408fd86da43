"""Compare a workspace with its snapshot, and build the draft that leads back to that."""

import os
import stat
import subprocess
import tempfile

from pysbx.history.git_state import Repository, by_path, index_lines
from pysbx.history.listing import NEVER, Entry, Listing
from pysbx.history.records import Record
from pysbx.history.reverse import ReverseDraft
from pysbx.history.snapshot import MAX_ENTRIES, saved_name
from pysbx.store import recorded_rules
from pysbx.store.copying import copy_entry
from pysbx.store.fields import read_fields, remove_file, write_fields
from pysbx.store.tree import CHANGE, Tree, parent, remove_tree

_CHUNK = 1 << 20


def reverse_the_run(record: Record, repository: Repository | None, ended: int | None) -> None:
    """Fill a record's draft. `ended` is when the run was killed, if it was and that is known."""
    folder, root = record.path, record.draft.root
    skipped = set(read_fields(f"{folder}/skipped"))
    later = Listing.take(root, skipped, NEVER, MAX_ENTRIES, f"{folder}/later")
    old, new = Listing(f"{folder}/listing").differences(later)
    old = {path: entry for path, entry in old.items() if path not in skipped}
    added = new.keys() - old.keys()
    added -= _ignored(repository, added) if repository else set()
    # What has changed since a kill is the user's work, at least in part.
    the_users = {path for path, entry in new.items() if ended and entry.changed > ended}
    refused = dict.fromkeys(the_users & old.keys(), "it has changed since the run was killed")
    recorded_rules.record_all_writable(f"{folder}/rules", root, refused)
    if repository:
        _fetch_from_git(repository, folder, old)
    remove_tree(record.draft.upper)  # an earlier attempt may have been killed
    remove_file(f"{folder}/baseline")
    os.mkdir(record.draft.upper, CHANGE)
    lost = []
    with record.draft.upper_tree() as upper, record.draft.real_tree() as real:
        reverse = ReverseDraft(folder, upper, real)
        with Tree(f"{folder}/saved") as saved:
            for path in sorted({*old, *added - the_users}, key=lambda each: each.split("/")):
                now, entry = real.node(path), old.get(path)
                if now and not entry and real.is_placeholder(path, now):
                    continue
                if not _put_old(reverse, saved, path, entry):
                    lost.append(path)
                    continue
                reverse.baseline.expect(real, path)
                if now and now.is_folder and not (entry and stat.S_ISDIR(entry.mode)):
                    reverse.note_new_folder(path)
        reverse.baseline.save()
    write_fields(f"{folder}/lost", lost)


def _put_old(reverse: ReverseDraft, saved: Tree, path: str, entry: Entry | None) -> bool:
    """Give the draft what a path had, and say whether that is known."""
    if entry is None:
        reverse.put_absence(path)
    elif stat.S_ISDIR(entry.mode):
        reverse.put_folder(path, entry.mode)
    elif stat.S_ISFIFO(entry.mode):
        if place := reverse.place(path):
            os.mkfifo(place[1], dir_fd=place[0])
            os.chmod(place[1], stat.S_IMODE(entry.mode), dir_fd=place[0])
    elif node := saved.node(saved_name(path)):
        mode = stat.S_IFMT(node.mode) | stat.S_IMODE(entry.mode)
        if place := reverse.place(path):
            copy_entry(saved, saved_name(path), node._replace(mode=mode), *place)
    else:
        return False
    return True


def _ignored(repository: Repository, added: set[str]) -> set[str]:
    """Return the new paths that git ignores, and that the run has not had it track."""
    if not added:
        return set()
    git, prefix = repository.git, repository.prefix
    asked = os.fsencode("".join(f"./{prefix}{path}\0" for path in added))
    answer = git.run("check-ignore", "-z", "--no-index", "--stdin", input=asked, may_fail=True)
    if not (ignored := {path[len(prefix) + 2 :] for path in os.fsdecode(answer).split("\0")[:-1]}):
        return ignored
    for path in (each[len(prefix) :] for each in by_path(index_lines(git))):
        while path in ignored:
            ignored.remove(path)
            path = parent(path)  # noqa: PLW2901
    return ignored


def _fetch_from_git(repository: Repository, record: str, old: dict[str, Entry]) -> None:
    """Save the old content of the files that were as git's index had them. No filter is run."""
    saved = f"{record}/saved"
    missing = {
        os.fsencode(repository.prefix + path): path
        for path, entry in old.items()
        if stat.S_ISREG(entry.mode) or stat.S_ISLNK(entry.mode)
        if not os.path.lexists(f"{saved}/{saved_name(path)}")
    }
    if not missing:
        return
    rows = (line.partition(b"\t") for line in index_lines(repository.git, f"{record}/index"))
    objects = {missing[path]: entry.split(b" ")[2] for entry, _, path in rows if path in missing}
    with tempfile.TemporaryFile(dir=record) as names:
        names.writelines(name + b"\n" for name in objects.values())
        names.seek(0)
        with repository.git.start(["cat-file", "--batch"], names, stderr=subprocess.DEVNULL) as git:
            assert git.stdout
            for path in objects:
                if len(header := git.stdout.readline().split()) != 3:
                    continue  # git no longer has it
                left, entry = int(header[2]), old[path]
                with open(f"{saved}/new", "wb") as file:
                    while left and (chunk := git.stdout.read(min(left, _CHUNK))):
                        left -= file.write(chunk)
                git.stdout.read(1)
                if not left and int(header[2]) == entry.size:
                    _name_saved(saved, path, stat.S_ISLNK(entry.mode))


def _name_saved(saved: str, path: str, is_link: bool) -> None:
    if is_link:
        with open(f"{saved}/new", "rb") as file:
            os.symlink(file.read(), f"{saved}/{saved_name(path)}")
    else:
        os.rename(f"{saved}/new", f"{saved}/{saved_name(path)}")
