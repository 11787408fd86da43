"""Rules and symlinks: one that the command could replace is never trusted."""

import pytest
from files.probes import HELD, create, expect, ls, read, refusal, write


@pytest.mark.parametrize(("option", "verb"), [("--deny", "deny"), ("--read", "grant")])
def test_a_rule_that_names_a_replaceable_link_is_refused(sbx, option, verb):
    target = sbx.write(sbx.outside / "my key")
    link = sbx.workspace / "link"
    link.symlink_to(target)
    cause = f"{link} is a symlink that the command could replace."
    assert refusal(sbx, option, "link").splitlines() == [
        f"pysbx: cannot {verb} {link} ({option}): {cause}",
        f"pysbx: {verb} its target instead: {option} '{target}'",
    ]


def test_denying_the_target_covers_the_link(sbx):
    target = sbx.write(sbx.outside / "key")
    (sbx.workspace / "link").symlink_to(target)
    expect(sbx, ["-d", target], {read("link"): "EACCES", read(target): "EACCES"})
    expect(sbx, [], {read("link"): "ok", write("link"): "EROFS"})


def test_a_link_planted_by_one_run_does_not_carry_the_next_runs_grant(anywhere):
    victim = anywhere.write(anywhere.home / "victim/file").parent
    anywhere.write("build/out/file")
    anywhere.sh(f"rm -r build && ln -s {victim} build && mkdir -p x", check=True)
    for rule in ("build", "x/../build/missing"):
        message = refusal(anywhere, "-w", rule)
        assert f"{anywhere.workspace}/build is a symlink that the command could replace" in message


def test_a_pattern_that_starts_beyond_a_replaceable_link_is_refused(user_sbx):
    (user_sbx.workspace / "app").symlink_to(user_sbx.outside)
    assert f"--deny '{user_sbx.outside}/*.key'" in refusal(user_sbx, "-d", "app/*.key")


def test_a_second_link_in_a_chain_is_checked_too(user_sbx):
    (user_sbx.home / "first").symlink_to(user_sbx.workspace / "second")
    (user_sbx.workspace / "second").symlink_to(user_sbx.outside)
    assert f"{user_sbx.workspace}/second is a symlink" in refusal(user_sbx, "-w", "~/first")


def test_a_link_that_the_command_cannot_replace_is_followed(sbx):
    sbx.write(sbx.outside / "secrets/key")
    sbx.write(sbx.outside / "cache/file")
    secrets, cache = sbx.home / "secrets", sbx.home / "cache"
    secrets.symlink_to(sbx.outside / "secrets")
    cache.symlink_to("../out/cache")
    options = ["-d", "~/secrets", "-w", "~/cache"]
    outcomes = {read(secrets / "key"): "EACCES", write(cache / "file"): "ok"}
    expect(sbx, options, {**outcomes, ls(sbx.outside / "secrets"): "EACCES"})
    expect(sbx, ["-p", "minimal", *options], {**outcomes, read(secrets / "key"): "ENOENT"})


@pytest.mark.parametrize("name", [".git", ".agents"])
def test_a_protected_name_that_is_a_link_is_protected_with_its_target(sbx, name):
    sbx.write("real/file")
    (sbx.workspace / name).symlink_to("real")
    probes = {write(f"{name}/file"): "EROFS", create("real/new"): "EROFS"}
    probes |= {f"os.unlink('{name}')": "EBUSY", "os.rename('real', 'other')": "EBUSY"}
    expect(sbx, [], probes)
    expect(sbx, ["--no-protect-metadata"], dict.fromkeys(probes, "ok"))


@pytest.mark.parametrize("profile", ["workspace", "minimal"])
def test_a_workspace_named_through_a_link(sbx, profile):
    sbx.write("key")
    (sbx.home / "alias").symlink_to(sbx.root)
    named = sbx.home / "alias/ws"
    expect(
        sbx,
        ["-p", profile, "-C", named, "-d", named / "key"],
        {create(named / "new"): "ok", read("key"): "EACCES", create(".git/config"): HELD},
    )


def test_a_workspace_entered_through_a_link(user_sbx):
    user_sbx.write("key")
    named = user_sbx.home / "project"
    named.symlink_to(user_sbx.workspace)
    options = ["-w", "~", "-d", named / "key"]
    expect(user_sbx, options, {read("key"): "EACCES"}, cwd=named, env={"PWD": named})


def test_a_home_that_is_a_link(sbx):
    sbx.write(sbx.home / ".ssh/key")
    home = sbx.root / "home-link"
    home.symlink_to("home")
    outcomes = {read(home / ".ssh/key"): "EACCES", create(home / "new"): "ok"}
    expect(sbx, ["-w", sbx.root, "-d", "~/.ssh"], outcomes, env={"HOME": home})


def test_a_tmpdir_that_is_a_replaceable_link_is_refused(user_sbx):
    (user_sbx.workspace / "tmp").symlink_to(user_sbx.outside)
    message = refusal(user_sbx, env={"TMPDIR": user_sbx.workspace / "tmp"})
    assert f"set TMPDIR to its target, {user_sbx.outside}" in message


def test_a_loop_of_links_is_named(user_sbx):
    (user_sbx.home / "loop").symlink_to("loop")
    assert f"{user_sbx.home}/loop is a loop of links" in refusal(user_sbx, "-d", "~/loop")


# Runs the launch with `swap` called between the opening of the sources and the start of bwrap.
_SWAP = """
import os
from pysbx.launch.setup import stage_one
real_spawn = stage_one.spawn
def spawn(*arguments):
    stage_one.spawn = real_spawn
    {swap}
    return real_spawn(*arguments)
stage_one.spawn = spawn
try:
    print(pysbx.Sandbox("workspace", write=["../out/granted"], protect_metadata=False).run(
        ["touch", "../out/granted/new"]).returncode)
except pysbx.SandboxError:
    print("refused")
"""


def test_a_grant_swapped_for_a_link_during_the_launch_opens_nothing_else(sbx):
    sbx.write(sbx.outside / "granted/file")
    assert sbx.api(_SWAP.format(swap="pass")).stdout == "0\n"
    swap = "os.rename('../out/granted', '../out/old'); os.symlink('../home', '../out/granted')"
    assert sbx.api(_SWAP.format(swap=swap)).stdout == "refused\n"
    assert list(sbx.home.iterdir()) == []


def test_a_rule_whose_link_comes_to_lead_past_path_max_is_lost_loudly(user_sbx):
    """Cut short, the path would name another file, and the rule would seem to hold."""
    user_sbx.write("secret")
    done = user_sbx.api("""
        import os
        with pysbx.Sandbox("workspace", deny=["secret"]).start() as live:
            half = "/".join(["d" * 200] * 12)
            os.makedirs(half)
            os.symlink(half, "middle")
            os.system(f"cd {half} && mkdir -p {half} && echo key >{half}/file")
            os.symlink(f"middle/{half}/file", "new")
            os.rename("new", "secret")
            try:
                live.run(["cat", "secret"])
            except pysbx.SandboxError as error:
                print(error.cause)
    """)
    assert "File name too long" in done.stdout
