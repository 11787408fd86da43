"""Downloads an upstream tarball from the host's apt mirror, without root or any lasting change."""

import re
import shlex
import subprocess
import tempfile
from pathlib import Path

# The host's update hooks are cleared because they act on the host's own caches.
PRIVATE_CONFIG = """\
Dir::Etc::sourcelist "/dev/null";
Dir::Etc::sourceparts "{folder}/sources";
Dir::State::lists "{folder}/lists";
Dir::Cache "{folder}/cache";
Acquire::Retries "0";
Acquire::http::Timeout "20";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"""


def download_upstream_tarball(package: str, version: str) -> bytes:
    """Raises OSError where there is no apt, or the mirror lacks that version."""
    with tempfile.TemporaryDirectory(prefix="pysbx-apt-") as name:
        folder = Path(name)
        _prepare_private_state(folder)
        # One unreachable repository fails the update, though another may have the package.
        _apt(folder, "apt-get", "update")
        listing = _apt(folder, "apt-cache", "madison", package).stdout
        offer = re.search(rf"\| +({re.escape(version)}-\S+) \|.* Sources$", listing, re.MULTILINE)
        if offer is None:
            raise FileNotFoundError(f"it offers no source of {package} {version}")
        wanted = f"{package}={offer[1]}"
        download = _apt(folder, "apt-get", "source", "--download-only", "--tar-only", wanted)
        if download.returncode != 0:
            raise OSError(download.stderr.strip())
        return (folder / f"{package}_{version}.orig.tar.xz").read_bytes()


def _prepare_private_state(folder: Path) -> None:
    for part in ("sources", "lists/partial", "cache/archives/partial"):
        (folder / part).mkdir(parents=True)
    (folder / "apt.conf").write_text(PRIVATE_CONFIG.format(folder=folder))
    for index, listing in enumerate(_configured_source_lists()):
        entries = _as_source_entries(listing.read_text())
        (folder / "sources" / f"{index}{listing.suffix}").write_text(entries)


def _configured_source_lists() -> list[Path]:
    query = ["apt-config", "shell", "LIST", "Dir::Etc::sourcelist/f"]
    query += ["PARTS", "Dir::Etc::sourceparts/d"]
    answer = subprocess.run(query, capture_output=True, text=True).stdout
    main_list, parts = (Path(line.partition("=")[2]) for line in shlex.split(answer))
    candidates = [main_list, *sorted(parts.glob("*.list")), *sorted(parts.glob("*.sources"))]
    return [path for path in candidates if path.is_file()]


def _as_source_entries(entries: str) -> str:
    """Turns binary repositories into source ones, in the one-line and the deb822 format."""
    entries = re.sub(r"(?m)^[ \t]*deb(?=[ \t])", "deb-src", entries)
    return re.sub(r"(?mi)^Types:.*", "Types: deb-src", entries)


def _apt(folder: Path, program: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [program, "--config-file", str(folder / "apt.conf"), *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)
