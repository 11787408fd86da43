"""--allow-ssh-agent, with an agent that the test starts, and --gpu, with stand-ins for devices."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hosts.simulated import KERNEL_ABI, LANDLOCK, inject_abi
from support.driver import wait_for
from support.hints import follow_hints

from pysbx.policy.load import load_profile

NODES = ["nvidia0", "nvidiactl", "nvidia-caps/nvidia-cap1", "dri/renderD128", "kfd", "dxg"]
NODES += ["accel/accel0"]


def start_agent(sbx, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    sbx.spawn("ssh-agent", "-D", "-a", path)
    wait_for(path.exists)
    sbx.env["SSH_AUTH_SOCK"] = path
    key = sbx.outside / "key"
    sbx.host("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key, check=True)
    sbx.host("ssh-add", key, check=True)


def follow(sbx, script, *options):
    return follow_hints(lambda more: sbx.sh(script, *options, *more), sbx.root / "report.json")


@pytest.fixture
def in_tmp():
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    folder.chmod(0o777)
    yield folder
    shutil.rmtree(folder)


def test_the_agent_is_closed_until_its_hint_is_followed(sbx, in_tmp):
    start_agent(sbx, in_tmp / "agent")
    for options in ([], ["--private-tmp", "--clear-env"], ["-p", "agent"], LANDLOCK):
        assert follow(sbx, "ssh-add -l", *options) == (0, [["--allow-ssh-agent"]]), options
    inject_abi(sbx, min(KERNEL_ABI, 6))
    assert follow(sbx, "ssh-add -l") == (0, [["--allow-ssh-agent"]])
    assert len(sbx.report("--", "ssh-add", "-l")["denials"]) == 1


@pytest.mark.parametrize(("name", "abi"), [(".ssh/agent/socket", 6), (".agent", 6), (".agent", 9)])
def test_an_agent_in_a_private_home_folder_works_and_shows_no_key(user_sbx, name, abi):
    inject_abi(user_sbx, min(KERNEL_ABI, abi))
    start_agent(user_sbx, user_sbx.home / name)
    user_sbx.write(user_sbx.home / ".ssh/id_ed25519", "secret")
    script = "touch ~/.new && ssh-add -l && ! grep -s secret ~/.ssh/id_ed25519"
    assert follow(user_sbx, script, "-p", "agent") == (0, [["--allow-ssh-agent"]])


def test_a_profile_turns_the_agent_on_and_an_option_off_again(user_sbx):
    start_agent(user_sbx, user_sbx.outside / "agent")
    profile = user_sbx.write("p.toml", 'extends = "minimal"\nallow_ssh_agent = true\n')
    assert user_sbx.sh("ssh-add -l", "-p", profile).returncode == 0
    assert user_sbx.sh("ssh-add -l", "-p", profile, "--no-allow-ssh-agent").returncode == 2
    user_sbx.api("pysbx.run(['ssh-add', '-l'], 'workspace', allow_ssh_agent=True, check=True)")


@pytest.mark.parametrize("value", [None, "/missing/socket", "/etc/passwd"])
def test_without_an_agent_there_is_a_note(user_sbx, value):
    notes = user_sbx.explain("--allow-ssh-agent", env={"SSH_AUTH_SOCK": value})["notes"]
    assert "--allow-ssh-agent grants nothing: SSH_AUTH_SOCK names no socket." in notes


def with_devices(sbx, names, as_files=False):
    """Give pysbx a /dev of the test's own, where each name is /dev/zero, or a plain file."""
    binds = []
    for name in names:
        source = sbx.write(sbx.outside / name) if as_files else "/dev/zero"
        binds += ["--dev-bind", source, f"/dev/{name}"]
    sbx.prefix += [sbx.install.bwrap, "--bind", "/", "/", "--unshare-user", "--dev", "/dev"]
    sbx.prefix += [*binds, "--"]


@pytest.mark.parametrize("options", [[], ["-p", "minimal"], ["-p", "agent"], LANDLOCK])
def test_the_gpu_nodes_open_only_with_the_switch(sbx, options):
    # Landlock goes by inode, and grants that of /dev/zero anyway.
    with_devices(sbx, [*NODES, "sda"], as_files=options == LANDLOCK)
    # ENOTTY shows that the driver's ioctl has passed every wall.
    probe = "fcntl.ioctl(os.open('/dev/{}', os.O_RDWR), 0x46C8)"
    probes = [probe.format(name) for name in (*NODES, "sda")]
    closed = "EACCES" if options == LANDLOCK else "ENOENT"
    assert sbx.attempt(probes, *options, "--gpu", "--no-gpu") == [closed] * len(probes)
    probes += ["os.listdir('/sys/class')", "assert os.listdir('/dev/dri') == ['renderD128']"]
    assert sbx.attempt(probes, *options, "--gpu") == [*["ENOTTY"] * len(NODES), closed, "ok", "ok"]


def test_a_missing_gpu_gets_a_hint_and_a_denied_one_stays_closed(user_sbx):
    with_devices(user_sbx, NODES[:2])
    script = "head -c1 /dev/nvidia0"
    assert follow(user_sbx, script) == (0, [["--gpu"]])
    assert follow(user_sbx, script, "--gpu", "-d", "/dev/nvidia0") == (1, [])
    rules = user_sbx.explain("--gpu")["rules"]
    assert [each["path"] for each in rules if each["rule"] == "--gpu"] == [
        *("/dev/nvidia0", "/dev/nvidiactl")
    ]


def test_without_a_gpu_there_is_a_note_and_no_hint(user_sbx):
    with_devices(user_sbx, [])
    notes = user_sbx.explain("--gpu")["notes"]
    assert "--gpu grants nothing: /dev has no GPU's device node." in notes
    assert follow(user_sbx, "head -c1 /dev/nvidia0") == (1, [])


def test_a_tilde_in_a_profiles_variable_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    values = {
        "XDG_CACHE_HOME": ("~/.cache/x", "/home/me/.cache/x"),
        "TOP": ("~", "/home/me"),
        "PYTHONPATH": ("~/a:/b:~/c", "/home/me/a:/b:/home/me/c"),
        "VERSION": ("~1.2", "~1.2"),
        "TARGET": ("server:~/a", "server:~/a"),
    }
    lines = [f'{name} = "{value}"' for name, (value, _) in values.items()]
    (tmp_path / "p.toml").write_text("\n".join(['extends = "workspace"', "[set_env]", *lines]))
    profile = load_profile(tmp_path / "p.toml", tmp_path, [("set_env", {"OWN": "~/a"})])
    expected = {name: value for name, (_, value) in values.items()}
    assert dict(profile.environment.set) == expected | {"OWN": "~/a"}
