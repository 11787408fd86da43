"""Copies of the other sandboxes that any user can run, wherever the checkout lies."""

import os
import shutil
import tempfile
from pathlib import Path

from support.install import REPOSITORY

_PACKAGES = REPOSITORY / ".tools/npm/node_modules"


def _public_folder(install):
    folder = Path(tempfile.mkdtemp(dir=install.folder))
    folder.chmod(0o755)
    return folder


def _link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def install_codex(install):
    """Return a new folder that has bin/codex, and bin/codex-linux-sandbox beside it."""
    vendors = list(_PACKAGES.glob("@openai/codex-linux-*/vendor/*"))
    assert vendors, "Codex is not installed: run make tools"
    folder = _public_folder(install)
    for name in ("bin/codex", "codex-resources/bwrap", "codex-package.json"):
        (folder / name).parent.mkdir(exist_ok=True)
        _link_or_copy(vendors[0] / name, folder / name)
    (folder / "bin/codex-linux-sandbox").symlink_to("codex")
    return folder


def install_sandbox_runtime(install):
    """Return a new folder that has bin/srt, and the bin/bwrap that it looks for."""
    assert (_PACKAGES / ".bin/srt").exists(), "sandbox-runtime is not installed: run make tools"
    folder = _public_folder(install)
    unneeded = shutil.ignore_patterns("@openai", ".bin", "*.ts", "*.map")
    shutil.copytree(
        _PACKAGES, folder / "node_modules", ignore=unneeded, copy_function=_link_or_copy
    )
    (folder / "bin").mkdir()
    (folder / "bin/srt").symlink_to("../node_modules/@anthropic-ai/sandbox-runtime/dist/cli.js")
    (folder / "bin/bwrap").symlink_to(install.bwrap)
    return folder


def install_agent(install, name):
    """Return a new folder of programs that has a coding agent."""
    packages = REPOSITORY / ".tools/agents" / name / "node_modules"
    assert (packages / ".bin" / name).exists(), f"{name} is not installed: run make agents"
    copy = _public_folder(install) / "node_modules"
    shutil.copytree(packages, copy, symlinks=True, copy_function=_link_or_copy)
    return copy / ".bin"
