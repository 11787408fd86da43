"""max_output"""

import random

import pytest

from pysbx.api.capture import Capture


def test_each_stream_keeps_its_head_and_its_tail(box):
    done = box.run("seq 200000; echo short >&2", shell=True, capture_output=True, max_output=14)
    assert (done.returncode, done.truncated) == (0, True)
    assert (done.stdout, done.stderr) == (b"1\n2\n3\n4200000\n", b"short\n")


@pytest.mark.parametrize(
    ("limit", "kept"), [(None, b"abcd"), (4, b"abcd"), (3, b"abd"), (1, b"a"), (0, b"")]
)
def test_the_boundary(box, limit, kept):
    done = box.run(["printf", "abcd"], capture_output=True, max_output=limit)
    assert (done.stdout, done.truncated) == (kept, kept != b"abcd")


def test_a_character_on_the_cut_is_dropped(box):
    done = box.run("cat", input="€" * 100, encoding="utf-8", capture_output=True, max_output=16)
    assert done.stdout == "€" * 4


@pytest.mark.parametrize("limit", [-1, 1.5, "1M"])
def test_a_bad_limit(box, limit):
    with pytest.raises(ValueError, match="max_output is a number of bytes"):
        box.run("true", max_output=limit)


def test_the_result_does_not_depend_on_the_chunks():
    chance = random.Random(1)
    lines = [b"line %d\n" % number for number in range(20_000)]
    for _ in range(40):
        content = b"".join(lines[: chance.choice([3, 5000, 8000, 20_000])])
        limit = chance.choice([0, 1, 101, 40_000, 100_000, 10**6])
        capture, at = Capture(limit), 0
        while at < len(content):
            capture.add(content[at : (at := at + chance.randrange(1, 70_000))])
        half = limit // 2
        cut = content[: limit - half] + content[len(content) - half :]
        assert capture.as_bytes() == (cut if len(content) > limit else content)
        sampled = capture.sample().splitlines(keepends=True)
        assert set(sampled) <= set(lines)
        assert content.endswith(sampled[-1])


def test_memory_stays_near_the_cap(user_sbx):
    done = user_sbx.api("""
        import re
        def peak_kb():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

        box = pysbx.Sandbox("workspace")
        box.run("true")
        before = peak_kb()
        script = "echo first; head -c 500M /dev/zero; echo last"
        done = box.run(script, shell=True, capture_output=True, max_output=2**20, check=True)
        assert done.stdout == b"first\\n" + bytes(2**20 - 11) + b"last\\n"
        print(peak_kb() - before)
    """)
    assert int(done.stdout) < 16 * 1024
