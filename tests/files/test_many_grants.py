"""Many read grants under a hidden root are mounted as a batch, and mean what a few would."""

from pysbx.plan.files.batches import SMALLEST_BATCH
from pysbx.plan.files.mounts import STAGING


def test_a_batch_shows_its_grants_and_nothing_else(sbx):
    out = sbx.outside
    for number in range(SMALLEST_BATCH):
        sbx.write(out / f"set{number % 3}/folder{number}/file")
    for name in ("single", "other", "set0/other/file", "set0/folder0/key", "wide/open/file"):
        sbx.write(out / name, "text")
    options = ["-p", "minimal", "-d", out / "set0/folder0/key", "-w", out / "wide/open"]
    for path in (*out.glob("set*/folder*"), out / "single", out / "wide"):
        options += ["-r", path]

    mounts = sbx.explain(*options)["plan"]["mounts"]["bwrap"]
    assert str(out / "single") not in [mount["source"] for mount in mounts]
    expected = {
        f"open('{out}/set1/folder1/file')": "ok",
        f"open('{out}/single')": "ok",
        f"open('{out}/wide/open/new', 'w')": "ok",
        f"open('{out}/set1/folder1/file', 'a')": "EROFS",
        f"open('{out}/single', 'a')": "EROFS",
        f"open('{out}/set1/new', 'w')": "EROFS",
        f"open('{out}/set0/folder0/key')": "EACCES",
        f"open('{out}/other')": "ENOENT",
        f"open('{out}/set0/folder3/../other/file')": "ENOENT",
        f"open('{STAGING}/0/other')": "EACCES",
        f"os.rename('{STAGING}', '/dev/moved')": "EBUSY",
    }
    assert sbx.attempt(list(expected), *options) == list(expected.values())
    assert (out / "single").read_text() == "text"
