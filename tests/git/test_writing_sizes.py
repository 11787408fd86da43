"""Small files of a command's cannot make pysbx use much memory."""

import pytest
from git.writing_rig import FIRST_COMMIT, shell

PUT = """
import hashlib, os, struct, zlib

def put(kind, content):
    raw = b"%s %d\\0%s" % (kind, len(content), content)
    name = hashlib.sha1(raw).hexdigest()
    os.makedirs(f".git/objects/{name[:2]}", exist_ok=True)
    open(f".git/objects/{name[:2]}/{name[2:]}", "wb").write(zlib.compress(raw, 1))
    return bytes.fromhex(name)

def stage(paths, name):
    head = struct.pack(">24xI12x20s", 0o100644, name)
    entries = [head + len(path).to_bytes(2, "big") + path for path in paths]
    content = b"".join(each + bytes(8 - len(each) % 8) for each in entries)
    header = b"DIRC" + struct.pack(">II", 2, len(paths))
    open(".git/index", "wb").write(header + content + bytes(20))
"""
BOMBS = {
    "tree": """tree = put(b"tree", b"100644 f\\0" + put(b"blob", b""))
for _ in range(99):
    tree = put(b"tree", b"40000 a\\0%s40000 b\\0%s" % (tree, tree))
who = b"a <a@example.org> 1 +0000"
text = b"tree %s\\nauthor %s\\ncommitter %s\\n\\nx" % (tree.hex().encode(), who, who)
open(".git/refs/heads/bomb", "w").write(put(b"commit", text).hex())""",
    "none": "",
    "wide tree": 'put(b"tree", (b"100644 a\\0" + b"x" * 20) * 2_500_000)',
    "parents": 'put(b"commit", b"tree %040d\\n" % 1 + b"parent %040d\\n" % 1 * 1_500_000)',
    "modules": 'stage([b".gitmodules"], put(b"blob", b"a\\n" * 2**23))',
    "refusals": """stage([b"%d/.gitmodules" % n for n in range(50)], put(b"tree", bytes(2**23)))""",
    "folders": 'stage([b"%d/" % n + b"a/" * 2000 + b"a" for n in range(100)], put(b"blob", b""))',
    "log": 'open(".git/logs/HEAD", "ab").write(b"\\n" * 2**26)',
    "author": """os.mkdir(".git/rebase-merge")
open(".git/rebase-merge/author-script", "w").write("GIT_AUTHOR_NAME='" + "a" * 15_000_000)""",
}


@pytest.mark.parametrize("name", BOMBS)
def test_what_would_grow_in_memory_is_refused_first(user_sbx, name):
    shell(user_sbx, FIRST_COMMIT)
    program = f"""
        import resource
        import pysbx.gitwrite.confined
        pysbx.gitwrite.confined.MAX_MEMORY = 2**27
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        command = ["/usr/bin/python3", "-c", {PUT + BOMBS[name]!r}]
        assert pysbx.Sandbox("workspace", git_write=True).run(command).returncode in (0, 123)
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    assert int(user_sbx.api(program).stdout) < 300_000  # KiB
    assert shell(user_sbx, "git branch") == "* main\n"
