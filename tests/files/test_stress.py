"""Launches go on while the host renames a folder and an editor saves a denied file.

PYSBX_STRESS_LAUNCHES=2000 makes it the long form.
"""

import json
import os

import pytest

LAUNCHES = int(os.environ.get("PYSBX_STRESS_LAUNCHES", "60"))

# A file that the host saves during a run is open until its rule is back, so the saved content is
# no secret, and reading it must only be reported. The one that moves with its folder is.
PROGRAM = """
import collections, json, os, random, sys, time
launches, policy = json.loads(sys.argv[1])
stop_reader, stop_writer = os.pipe()
if (editor := os.fork()) == 0:
    os.close(stop_writer)
    os.set_blocking(stop_reader, False)
    choose, names = random.Random(1), ["d", "e"]
    while True:
        time.sleep(choose.uniform(0, 0.04))
        os.rename(*names)
        names.reverse()
        with open("saving", "w") as file:
            file.write("saved")
        os.rename("saving", "key")
        try:
            os.read(stop_reader, 1)
            os._exit(0)
        except BlockingIOError:
            pass
box, counts = pysbx.Sandbox("workspace", **policy), collections.Counter()
for _ in range(launches):
    try:
        done = box.run(["cat", "d/.env", "e/.env", "key"], capture_output=True, text=True)
    except pysbx.SandboxError as error:
        counts[f"refused: {error.kind}"] += 1
        continue
    counts["ran"] += 1
    counts["secret"] += "secret" in done.stdout
    counts["saved"] += "saved" in done.stdout
    counts["unreported"] += "saved" in done.stdout and not done.alerts
os.close(stop_writer)
counts["failed saves"] = os.waitpid(editor, 0)[1]
print(json.dumps(+counts))
"""


def stress(sbx, launches, **policy):
    sbx.write("d/.env", "secret")
    sbx.write("key", "secret" if policy else "")
    program = ("-Ic", "import pysbx\n" + PROGRAM, json.dumps([launches, policy]))
    done = sbx.host(sbx.install.python, *program, check=True, timeout=60 + launches)
    print(done.stdout)
    return json.loads(done.stdout)


@pytest.mark.timeout(120 + LAUNCHES)
def test_no_secret_is_read_and_no_save_fails(sbx):
    counts = stress(sbx, LAUNCHES, deny=["**/.env", "key"])
    assert counts["ran"] > 0
    assert set(counts) <= {"ran", "saved", "refused: changed"}
    assert len([name for name in os.listdir(sbx.workspace) if name != "key"]) == 1


def test_without_the_rules_it_is(user_sbx):
    assert stress(user_sbx, 10)["secret"] > 0
