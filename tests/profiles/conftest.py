import pytest

from pysbx.policy.load import load_profile


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    folder = tmp_path / "home"
    (folder / ".config/pysbx").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("TMPDIR", raising=False)
    return folder


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    folder = tmp_path / "ws"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def load(workspace):
    """Load the text or bytes of p.toml, with options on top."""

    def load(content="", **options):
        (workspace / "p.toml").write_bytes(content.encode() if type(content) is str else content)
        return load_profile("p.toml", None, options.items())

    return load
