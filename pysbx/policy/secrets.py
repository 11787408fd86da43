"""Where common tools keep credentials, and which of those places exist for this user.

The agent profile does not rest on this table. It counts only where a rule shows such a place.
"""

import os
import pwd
from collections.abc import Callable, Iterator
from functools import cache
from typing import Literal, NamedTuple

from pysbx.paths.resolve import is_within
from pysbx.policy.home import SETTINGS

# A path starts at ~ or at a variable, and its last part may have one *. A variable may stand for
# its default folder too, since a tool may have used that before the variable was set.
# "hide" reads as empty, and "json" as {}. A file of any other format loses only its secrets.
Treatment = Literal["hide", "json", "git", "ini", "flat", "properties", "toml", "xml", "text"]

_BROWSERS = ("google-chrome", "google-chrome-beta", "chromium", "microsoft-edge", "vivaldi")
_EDITORS = ("Code", "Code - OSS", "VSCodium", "Cursor", "Windsurf")

# fmt: off
STORES: tuple[tuple[str, Treatment, tuple[str, ...]], ...] = (
    ("ssh", "hide", ("~/.ssh",)),
    ("GnuPG", "hide", ("~/.gnupg", "$GNUPGHOME")),
    ("git", "hide", (
        "~/.git-credentials", "$XDG_CONFIG_HOME/git/credentials", "~/.git-credential-cache",
        "~/.gcm/store", "$XDG_CONFIG_HOME/gh/hosts.yml", "$GH_CONFIG_DIR/hosts.yml",
        "$XDG_CONFIG_HOME/hub", "$XDG_CONFIG_HOME/glab-cli", "$GLAB_CONFIG_DIR",
        "~/.subversion/auth")),
    *[("settings", kind, paths) for kind, paths in SETTINGS.items() if kind != "public"],
    ("settings", "git", ("/etc/gitconfig",)),
    ("settings", "ini", ("/etc/pip.conf",)),
    ("settings", "flat", ("/etc/npmrc", "$CONDA_PREFIX/etc/npmrc")),
    ("settings", "text", ("$CONDA_PREFIX/.condarc",)),
    ("netrc", "hide", ("~/.netrc", "~/_netrc", "$NETRC", "~/.authinfo")),
    ("AWS", "hide", (
        "~/.aws", "$AWS_SHARED_CREDENTIALS_FILE", "~/.s3cfg", "~/.boto", "~/.awsvault")),
    ("AWS", "ini", ("$AWS_CONFIG_FILE",)),
    ("Google Cloud", "hide", ("$XDG_CONFIG_HOME/gcloud", "$CLOUDSDK_CONFIG", "~/.gsutil")),
    ("Azure", "hide", ("~/.azure", "$AZURE_CONFIG_DIR")),
    ("clouds", "hide", (
        "~/.oci", "~/.aliyun", "~/.fly/config.yml", "~/.databrickscfg", "~/.modal.toml",
        "$XDG_CONFIG_HOME/doctl", "$XDG_CONFIG_HOME/hcloud", "$XDG_CONFIG_HOME/openstack",
        "$XDG_CONFIG_HOME/rclone", "$RCLONE_CONFIG", "$XDG_CONFIG_HOME/netlify",
        "$XDG_CONFIG_HOME/.wrangler/config", "~/.wrangler/config", "~/.cloudflared",
        "$XDG_DATA_HOME/com.vercel.cli", "$XDG_CONFIG_HOME/configstore/firebase-tools.json",
        "$XDG_CONFIG_HOME/stripe", "~/.sentryclirc", "~/.vault-token", "~/.ansible/galaxy_token")),
    ("Terraform", "json", ("~/.terraform.d/credentials.tfrc.json", "~/.pulumi/credentials.json")),
    ("Terraform", "text", ("~/.terraformrc", "$TF_CLI_CONFIG_FILE")),
    ("containers", "json", (
        "~/.docker/config.json", "$DOCKER_CONFIG/config.json", "$REGISTRY_AUTH_FILE",
        "$XDG_CONFIG_HOME/containers/auth.json", "$XDG_RUNTIME_DIR/containers/auth.json",
        "$XDG_CONFIG_HOME/helm/registry/config.json")),
    ("containers", "hide", ("~/.docker/key.pem", "~/.docker/contexts/tls", "~/.docker/trust")),
    ("Kubernetes", "hide", ("~/.kube", "$KUBECONFIG", "~/.minikube/profiles", "~/.talos")),
    ("Helm", "text", ("$XDG_CONFIG_HOME/helm/repositories.yaml",)),
    ("Python's registries", "hide", (
        "~/.pypirc", "$XDG_CONFIG_HOME/pypoetry/auth.toml", "$POETRY_CONFIG_DIR/auth.toml",
        "$XDG_DATA_HOME/uv/credentials", "$XDG_DATA_HOME/binstar", "~/.continuum/anaconda-client")),
    ("npm", "hide", ("$XDG_CONFIG_HOME/pnpm/auth.ini",)),
    ("cargo", "hide", ("$CARGO_HOME/credentials*",)),
    ("Maven", "xml", ("~/.m2/settings-security.xml",)),
    ("sbt", "hide", ("~/.sbt/.credentials", "~/.ivy2/.credentials")),
    ("RubyGems", "hide", (
        "~/.gem/credentials", "$XDG_DATA_HOME/gem/credentials", "~/.bundle/config")),
    ("Composer", "json", (
        "~/.composer/auth.json", "$XDG_CONFIG_HOME/composer/auth.json",
        "$COMPOSER_HOME/auth.json")),
    ("model hubs", "hide", (
        "$XDG_CACHE_HOME/huggingface/*token*", "$HF_HOME/*token*", "~/.huggingface/token",
        "~/.kaggle", "$XDG_CONFIG_HOME/kaggle")),
    ("databases", "hide", (
        "~/.pgpass", "$PGPASSFILE", "~/.postgresql/postgresql.key", "~/.mylogin.cnf", "~/.mongodb",
        "~/.dbt/profiles.yml", "~/.snowflake", "~/.snowsql/config", "$XDG_DATA_HOME/DBeaverData")),
    ("databases", "ini", ("~/.my.cnf", "~/.pg_service.conf", "$PGSERVICEFILE")),
    # Chromium does not start unless it can write beside its profiles.
    ("browsers", "hide", (
        *[f"$XDG_CONFIG_HOME/{browser}/{profile}"
          for browser in (*_BROWSERS, "BraveSoftware/Brave-Browser")
          for profile in ("Default", "Profile *")],
        "~/.mozilla/firefox", "$XDG_CONFIG_HOME/mozilla/firefox", "~/.librewolf", "~/.thunderbird",
        "$XDG_CONFIG_HOME/opera", "~/snap/firefox", "~/snap/chromium", "~/.var/app",
        "~/.pki/nssdb/key*")),
    ("keyrings", "hide", (
        "$XDG_DATA_HOME/keyrings", "$XDG_DATA_HOME/kwalletd", "$XDG_DATA_HOME/python_keyring",
        "~/.password-store", "$PASSWORD_STORE_DIR", "$XDG_CONFIG_HOME/op",
        "$XDG_CONFIG_HOME/1Password", "$XDG_CONFIG_HOME/Bitwarden*", "$XDG_CONFIG_HOME/sops/age",
        "~/.Xauthority", "$XAUTHORITY")),
    ("chat programs", "hide", (
        "$XDG_CONFIG_HOME/Slack", "$XDG_CONFIG_HOME/discord", "$XDG_CONFIG_HOME/Signal")),
    ("histories", "hide", (
        "~/.*_history*", "~/.zhistory", "~/.histfile", "~/.dbshell", "~/.viminfo", "$HISTFILE",
        "$ZDOTDIR/.zsh_history", "$XDG_DATA_HOME/fish/fish_history", "$XDG_DATA_HOME/atuin",
        "$XDG_STATE_HOME/bash/history", "$XDG_STATE_HOME/zsh/history",
        "~/.ipython/profile_default/history.sqlite")),
    ("other agents", "hide", (
        "~/.codex", "$CODEX_HOME", "~/.claude", "$CLAUDE_CONFIG_DIR", "~/.claude.json*",
        "~/.gemini", "~/.copilot", "$XDG_CONFIG_HOME/github-copilot", "~/.cursor/mcp.json",
        "$XDG_CONFIG_HOME/cursor/auth.json", "$XDG_DATA_HOME/opencode/auth.json", "~/.continue",
        "~/.aider.conf.yml", "~/.aider/oauth-keys.env", "$XDG_CONFIG_HOME/Claude",
        "$XDG_CONFIG_HOME/goose/secrets.yaml", "$XDG_CONFIG_HOME/io.datasette.llm/keys.json",
        *[f"$XDG_CONFIG_HOME/{editor}/User/globalStorage" for editor in _EDITORS])),
    (".env", "hide", ("~/.env",)),
)
_OF_ROOT = ("/etc/shadow*", "/etc/gshadow*", "/etc/ssh/ssh_host_*_key", "/etc/ssl/private")
# fmt: on

# The settings inside a hidden folder that stay readable. Programs are installed in some of these.
KEPT = {
    "ssh": ("config", "config.d", "conf.d", "*.conf", "known_hosts*", "*.pub", "allowed_signers"),
    "AWS": ("config",),
    "other agents": ("local", "packages"),
}

LOCKED = "a folder that cannot be searched"  # in the place of a tool's name

_DEFAULTS = {
    "$XDG_CONFIG_HOME": ".config",
    "$XDG_DATA_HOME": ".local/share",
    "$XDG_STATE_HOME": ".local/state",
    "$XDG_CACHE_HOME": ".cache",
    "$CARGO_HOME": ".cargo",
    "$GRADLE_USER_HOME": ".gradle",
}


class Store(NamedTuple):
    path: str  # absolute, with links still in it
    tool: str
    treatment: Treatment


def home_folders() -> list[str]:
    """Return $HOME and the account's home folder. ssh, for one, goes by the second."""
    homes = [os.environ.get("HOME", "")]
    try:
        homes.append(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        pass
    return list(dict.fromkeys(home.rstrip("/") for home in homes if home.startswith("/")))


def existing_stores(workspace: str = "", folders: set[str] | None = None) -> list[Store]:
    """A tool's variable with a relative path counts only if `workspace` is given.

    `folders` receives each folder whose content the answer depends on.
    """
    listings: dict[str, list[str] | None] = {}
    folders = set() if folders is None else folders

    def names_in(folder: str) -> list[str] | None:
        """List a folder once, which is quicker than asking for each name. None is for unknown."""
        if folder not in listings:
            try:
                listings[folder] = os.listdir(folder or "/")
            except OSError as error:
                listings[folder] = None if isinstance(error, PermissionError) else []
        return listings[folder]

    found = []
    for root, rest, tool, treatment in _places(workspace, names_in):
        folder, _, name = f"{root}/{rest}".rstrip("/").rpartition("/")
        is_pattern = "*" in rest
        folders.add(folder)
        if is_pattern and names_in(folder) is None and is_locked_by_us(folder or "/"):
            found.append(Store(folder or "/", LOCKED, "hide"))
        matches = _fitting(names_in(folder) or [], name) if is_pattern else [name]
        paths = [f"{folder}/{each}" for each in matches]
        found += [Store(path, tool, treatment) for path in paths if _may_exist(path)]
    folders.update(listings)
    return found


def is_secret_store(path: str) -> bool:
    """Say whether a real path is, holds or lies in a place where credentials are kept."""
    for root, rest, _, _ in _places():
        folder, _, name = f"{os.path.realpath(root)}/{rest}".rstrip("/").rpartition("/")
        if is_within(folder or "/", path):
            return True
        if is_within(path, folder or "/") and fits(path[len(folder) + 1 :].partition("/")[0], name):
            return True
    return any(is_within(path, os.path.realpath(store.path)) for store in existing_stores())


def fits(name: str, pattern: str) -> bool:
    """Say whether a name matches a pattern whose only wildcard is *."""
    first, *pieces = pattern.split("*")
    if not pieces or not name.startswith(first):
        return name == pattern
    *middle, last = pieces
    rest = name[len(first) :]
    for piece in middle:
        _, found, rest = rest.partition(piece)
        if not found:
            return False
    return rest.endswith(last)


def _fitting(names: list[str], pattern: str) -> list[str]:
    longest = max(pattern.split("*"), key=len)  # which turns nearly every name away, and quickly
    return [name for name in names if longest in name and fits(name, pattern)]


def _places(
    workspace: str = "", names_in: Callable[[str], list[str] | None] = lambda _: None
) -> Iterator[tuple[str, str, str, Treatment]]:
    """Yield each path of the table as the folder that it starts from, and the rest.

    A path is left out if `names_in` can list that folder, and it lacks the path's first name.
    """
    homes = home_folders()
    variables = os.environb._data  # type: ignore[attr-defined]
    for start, by_name in _by_start(os.getuid() == 0).items():
        roots = homes if start == "~" else [""] * (not start)
        if value := variables.get(start[1:].encode()):
            values = os.fsdecode(value).split(":" if start == "$KUBECONFIG" else "\0")
            base = "" if start[1:4] == "XDG" else workspace  # XDG ignores relative ones
            named = [os.path.join(base, os.path.expanduser(each)) for each in values if each]
            roots = [each.rstrip("/") for each in named if each[:1] == "/"]
        if default := _DEFAULTS.get(start):
            roots += [f"{home}/{default}" for home in homes]
        for root in roots:
            names = names_in(root) if by_name.keys() - {""} else None
            for first in by_name if names is None else sorted(by_name.keys() & ["", *names]):
                for rest, tool, treatment in by_name[first]:
                    yield root, rest, tool, treatment


@cache
def _by_start(is_root: bool) -> dict[str, dict[str, list[tuple[str, str, Treatment]]]]:
    """Return the table by where each path starts, and then by its first name if that is plain."""
    table: dict[str, dict[str, list[tuple[str, str, Treatment]]]] = {}
    for tool, treatment, paths in (*STORES, ("root", "hide", _OF_ROOT * is_root)):
        for path in paths:
            start, _, rest = path.partition("/")
            first = rest.partition("/")[0]
            by_name = table.setdefault(start, {})
            by_name.setdefault("" if "*" in first else first, []).append((rest, tool, treatment))
    return table


def _may_exist(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, PermissionError) and is_locked_by_us(os.path.dirname(path))
    return True


def is_locked_by_us(folder: str) -> bool:
    """Say whether the folder that cannot be searched is one that this user could unlock."""
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    return os.lstat(folder).st_uid == os.getuid()
