"""`pysbx explain`"""

import json
import os
import shutil

from files.probes import tree


def drawn(sbx, *words, **keywords):
    done = sbx.pysbx("explain", *words, env={"COLUMNS": "300"}, check=True, **keywords)
    assert done.stderr == ""
    return done.stdout


def test_the_tree_gives_each_path_its_access_and_rule(user_sbx):
    user_sbx.write("a/docs/page")
    user_sbx.write("x.key")
    missing = user_sbx.outside / "missing"
    text = drawn(user_sbx, "-d", "a", "-r", "a/docs", "-d", "*.key", "-d", ".env", "-w", missing)
    lines = text.splitlines()
    assert lines[0] == "/  read  the workspace profile"
    depth_of = {line.lstrip("│├└─ "): len(line) - len(line.lstrip("│├└─ ")) for line in lines}
    assert depth_of[f"{user_sbx.workspace}  write  the workspace profile"] == 4
    assert depth_of["a  deny  --deny"] == 8
    assert depth_of["docs  read  --read"] == 12
    assert depth_of["x.key  deny  --deny *.key"] == 8
    assert depth_of[".env  deny  --deny, and cannot be created"] == 8
    assert depth_of[".git  read  .git is protected, and cannot be created"] == 8
    assert f"skipped {missing} (--write): it does not exist" in lines
    assert "network: off" in lines
    assert all(f"\n  {layer}: " in text for layer in ("view", "seccomp", "network"))
    assert "warning" not in text


def test_a_long_list_of_matches_is_cut_short(user_sbx):
    for number in range(50):
        user_sbx.write(f"{number}.key")
    text = drawn(user_sbx, "-d", "*.key")
    assert text.count(".key  deny") == 20
    assert "30 more  deny  --deny *.key" in text


def test_answers_for_paths(user_sbx):
    user_sbx.write("a/file")
    (user_sbx.workspace / "link").symlink_to("a/file")
    workspace = user_sbx.workspace
    assert drawn(user_sbx, "-d", "a", "link", "new/file", "~", "/dev/stdin").splitlines() == [
        f"link  deny  {workspace}/a: --deny",
        f"new/file  write  {workspace}: the workspace profile",
        "~  read  /: the workspace profile",
        "/dev/stdin  private  /dev: the sandbox's own /dev",
    ]


def test_a_link_outside_the_view_leads_nowhere(user_sbx):
    (user_sbx.home / "link").symlink_to(user_sbx.workspace)
    [answer] = user_sbx.explain("-p", "minimal", "~/link")["paths"]
    assert (answer["access"], answer["real_path"]) == ("hidden", str(user_sbx.workspace))


def test_json_holds_the_whole_plan_and_no_value_of_the_environment(user_sbx):
    profile = user_sbx.write("p.toml", "[set_env]\nFROM_FILE = 'hunter1'")
    proxy = "http://me:hunter4@127.0.0.1:3128"
    plan = user_sbx.explain(
        *("-p", profile, "--set-env", "GIVEN=hunter2", "--network", "proxy", "-d", "key", "key"),
        env={"INHERITED": "hunter3", "HTTPS_PROXY": proxy},
    )
    assert "hunter" not in json.dumps(plan)
    assert list(plan) == [
        *("version", "workspace", "backend", "network", "layers", "rules", "skipped", "paths"),
        *("notes", "warnings", "plan"),
    ]
    key = str(user_sbx.workspace / "key")
    assert (plan["version"], plan["backend"], plan["network"]) == (1, "bwrap", "proxy")
    assert {"path": key, "access": "deny", "rule": "--deny"} in plan["rules"]
    assert plan["paths"] == [
        {"path": "key", "real_path": key, "access": "deny", "rule_path": key, "rule": "--deny"}
        | {"kept_at": None}
    ]
    assert plan["plan"]["unstable"] is True
    assert plan["plan"]["environment"]["set"] == ["FROM_FILE", "GIVEN"]
    assert "--unshare-net" in plan["plan"]["bwrap_arguments"]
    assert key in [mount["target"] for mount in plan["plan"]["mounts"]["stage_two"]]
    assert key in plan["plan"]["placeholders"]


def test_mounts_come_parents_first_after_the_base(user_sbx):
    user_sbx.write("a/b/c/key")
    options = ["-d", "a/b/c/key", "-r", "a/b/c", "-w", "a/b", "-d", "a", "--no-protect-metadata"]
    mounts = user_sbx.explain(*options)["plan"]["mounts"]
    arguments = [mount["target"] for mount in mounts["bwrap"] + mounts["stage_two"]]
    nested = [user_sbx.workspace / path for path in (".", "a", "a/b", "a/b/c", "a/b/c/key")]
    places = [arguments.index(str(path)) for path in ("/", "/dev", *nested)]
    assert places == sorted(places)


def test_nothing_changes_on_disk(sbx):
    def state():
        return tree(sbx.root), [each.stat().st_mtime_ns for each in (sbx.workspace, sbx.home)]

    before = state()
    drawn(sbx, "-d", "a/missing", "-w", "~")
    sbx.explain("-d", "a/missing", "-w", "~")
    assert state() == before


def test_a_writable_installation_gets_a_warning(user_sbx):
    copy = user_sbx.workspace / "venv"
    shutil.copytree(user_sbx.install.folder, copy, symlinks=True)

    def warnings(*options):
        words = (copy / "bin/python", "-m", "pysbx", "explain", *options)
        return [line for line in user_sbx.host(*words).stdout.splitlines() if "warning" in line]

    environment, package = warnings()
    assert environment.startswith(f"warning: the Python environment ({copy}) is writable")
    assert package.startswith("warning: the folder that pysbx is installed in")
    assert warnings("-r", "venv") == []


def test_markup_and_control_codes_in_paths_stay_text(user_sbx):
    for name in ("[bold red]x.key", ":smile:.key", "\x1b[2J.key", os.fsdecode(b"\xff.key")):
        user_sbx.write(name)
    text = drawn(user_sbx, "-d", "*.key") + drawn(user_sbx, "[/oops]")
    for shown in ("[bold red]x.key", ":smile:.key", "\\x1b[2J.key", "\\udcff.key", "[/oops]"):
        assert f"{shown}  " in text
    assert "\x1b" not in text


def test_an_ascii_terminal_gets_no_traceback(user_sbx):
    user_sbx.write("caf\u00e9")
    user_sbx.use_python_m()
    done = user_sbx.pysbx("explain", "-d", "caf\u00e9", env={"PYTHONIOENCODING": "ascii"})
    assert (done.returncode, done.stderr) == (0, "")
    assert "caf\\xe9  deny" in done.stdout


def test_a_policy_that_run_refuses_is_refused_alike(user_sbx):
    (user_sbx.workspace / "link").symlink_to(user_sbx.outside)
    explained, ran = user_sbx.pysbx("explain", "-w", "link"), user_sbx.sh("true", "-w", "link")
    assert (explained.returncode, explained.stderr) == (125, ran.stderr)


def test_unrestricted_files(user_sbx):
    plan = user_sbx.explain("-p", "full-access", "/etc")
    assert (plan["backend"], plan["layers"], plan["paths"][0]["access"]) == ("none", {}, "write")
    assert "backend: none" in drawn(user_sbx, "-p", "full-access")
