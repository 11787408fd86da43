"""All that the agent profile shows of a home folder, as tables.

A path starts at ~ or at a variable, and its last part may have one *. Nothing here may hold a
credential, apart from the settings files, which are shown without theirs.
"""

import os

from pysbx.policy.model import Format

# fmt: off
# Where a tool writes, and where that is unless its variable says otherwise. One that has been moved
# out of the home folder becomes a private folder of its own.
TOOL_HOMES = {
    "$XDG_CONFIG_HOME": "~/.config", "$XDG_DATA_HOME": "~/.local/share",
    "$XDG_STATE_HOME": "~/.local/state", "$XDG_CACHE_HOME": "~/.cache",
    "$CARGO_HOME": "~/.cargo", "$GOPATH": "~/go", "$GRADLE_USER_HOME": "~/.gradle",
    "$PNPM_HOME": "$XDG_DATA_HOME/pnpm", "$npm_config_cache": "~/.npm",
    "$HF_HOME": "$XDG_CACHE_HOME/huggingface", "$IPYTHONDIR": "~/.ipython",
    "$JUPYTER_RUNTIME_DIR": "$XDG_DATA_HOME/jupyter/runtime",
}
CACHE_HOMES = (
    "$UV_CACHE_DIR", "$PIP_CACHE_DIR", "$POETRY_CACHE_DIR", "$GOCACHE", "$GOMODCACHE",
    "$CCACHE_DIR", "$YARN_CACHE_FOLDER", "$npm_config_store_dir", "$PRE_COMMIT_HOME",
)

# Read-only. Where a tool adds installations by itself, each is shown alone, so that it still can.
TOOLCHAINS = {
    "Python": (
        "$XDG_DATA_HOME/uv/python/*-*", "$XDG_DATA_HOME/uv/tools/*", "$UV_PYTHON_INSTALL_DIR",
        "$UV_TOOL_DIR", "~/.local/pipx/venvs", "~/.local/pipx/shared", "$XDG_DATA_HOME/pipx/venvs",
        "$XDG_DATA_HOME/pipx/shared", "$PIPX_HOME/venvs", "$PIPX_HOME/shared", "~/.pyenv",
        "$PYENV_ROOT", "$XDG_DATA_HOME/pypoetry/venv", "$XDG_DATA_HOME/pdm/venv", "$VIRTUAL_ENV",
        "~/.local/lib/python*", "$XDG_DATA_HOME/jupyter/kernels", "~/.rye/py", "~/.pixi/envs"),
    "conda": (
        "~/miniconda*", "~/anaconda3", "~/miniforge3", "~/mambaforge", "~/micromamba",
        "~/.conda/envs", "$XDG_DATA_HOME/mamba/envs", "$MAMBA_ROOT_PREFIX/envs", "$CONDA_PREFIX"),
    "JavaScript": (
        "~/.nvm", "$NVM_DIR", "~/.volta/bin", "~/.volta/tools", "$XDG_DATA_HOME/fnm", "~/.fnm",
        "~/.nodenv", "~/.bun/bin", "~/.bun/install/global", "~/.deno/bin", "$PNPM_HOME/global",
        "~/.local/lib/node_modules", "$PLAYWRIGHT_BROWSERS_PATH"),
    "Rust": ("~/.rustup", "$RUSTUP_HOME", "$CARGO_HOME/env"),
    "Go": ("$GOROOT", "~/sdk/go*", "~/.goenv"),
    "Java": (
        "~/.sdkman", "$SDKMAN_DIR", "~/.jdks", "~/.jenv", "$JAVA_HOME", "$MAVEN_HOME", "$M2_HOME",
        "$GRADLE_HOME", "$ANDROID_HOME"),
    "version managers": (
        "$XDG_DATA_HOME/mise", "$MISE_DATA_DIR", "$XDG_STATE_HOME/mise/trusted-configs", "~/.asdf",
        "$ASDF_DATA_DIR"),
    "other languages": (
        "~/.rbenv", "~/.rvm", "~/.gem/ruby", "$XDG_DATA_HOME/gem/ruby", "~/.ghcup", "~/.opam",
        "~/.elan", "~/.juliaup", "~/.julia/juliaup", "$DOTNET_ROOT", "$CUDA_HOME", "~/perl5"),
    "certificates": (
        "$SSL_CERT_FILE", "$SSL_CERT_DIR", "$NODE_EXTRA_CA_CERTS", "$REQUESTS_CA_BUNDLE",
        "$CURL_CA_BUNDLE", "$GIT_SSL_CAINFO", "$PIP_CERT", "$CARGO_HTTP_CAINFO"),
}
# The host's programs in these are read-only, and installers can add private ones beside them.
PROGRAM_FOLDERS = ("~/.local/bin", "$CARGO_HOME/bin", "$GOPATH/bin")

# These start with the host's content where an overlay is possible, and changes stay private.
CACHES = (
    *CACHE_HOMES,
    *[f"$XDG_CACHE_HOME/{name}" for name in (
        "uv", "pip", "pypoetry", "pdm", "pre-commit", "go-build", "ccache", "sccache", "pnpm",
        "yarn", "node", "node-gyp", "deno", "ms-playwright", "puppeteer", "Cypress", "coursier",
        "composer", "bazelisk", "zig", "torch")],
    "$HF_HOME/hub", "$XDG_DATA_HOME/virtualenv", "$XDG_DATA_HOME/virtualenvs", "~/.conda/pkgs",
    "$npm_config_cache/_cacache", "$npm_config_cache/_npx", "$PNPM_HOME/store",
    "~/.yarn/berry/cache", "~/.bun/install/cache", "$CARGO_HOME/registry", "$CARGO_HOME/git",
    "$GOPATH/pkg", "~/.m2/repository", "~/.m2/wrapper", "$GRADLE_USER_HOME/caches",
    "$GRADLE_USER_HOME/wrapper", "$GRADLE_USER_HOME/jdks", "~/.ivy2/cache", "~/.nuget/packages",
    "~/.ccache", "~/.pub-cache/hosted",
)

SETTINGS: dict[Format, tuple[str, ...]] = {
    "git": ("~/.gitconfig", "$XDG_CONFIG_HOME/git/config", "$GIT_CONFIG_GLOBAL"),
    "ini": ("$XDG_CONFIG_HOME/pip/pip.conf", "~/.pip/pip.conf", "$PIP_CONFIG_FILE", "~/.hgrc"),
    "flat": (
        "~/.npmrc", "$NPM_CONFIG_USERCONFIG", "$npm_config_userconfig", "$XDG_CONFIG_HOME/pnpm/rc",
        "$XDG_CONFIG_HOME/go/env", "$XDG_CONFIG_HOME/ccache/ccache.conf"),
    "properties": ("$GRADLE_USER_HOME/gradle.properties",),
    "toml": (
        "$XDG_CONFIG_HOME/uv/uv.toml", "$UV_CONFIG_FILE", "$XDG_CONFIG_HOME/pdm/config.toml",
        "$XDG_CONFIG_HOME/pypoetry/config.toml", "$XDG_CONFIG_HOME/ruff/ruff.toml",
        "$XDG_CONFIG_HOME/mise/config.toml", "~/.bunfig.toml", "$CARGO_HOME/config.toml",
        "$CARGO_HOME/config"),
    "xml": (
        "~/.m2/settings.xml", "~/.m2/toolchains.xml", "~/.nuget/NuGet/NuGet.Config",
        "$XDG_CONFIG_HOME/NuGet/NuGet.Config"),
    "text": (
        "~/.condarc", "$XDG_CONFIG_HOME/conda/.condarc", "~/.mambarc", "~/.yarnrc.yml",
        "~/.ssh/config", "~/.ssh/config.d/*"),
    "public": (
        "$XDG_CONFIG_HOME/git/ignore", "$XDG_CONFIG_HOME/git/attributes", "~/.tool-versions",
        "~/.conda/environments.txt", "$XDG_CONFIG_HOME/uv/.python-version", "~/.inputrc",
        "~/.editorconfig", "~/.ssh/known_hosts", "~/.ssh/*.pub", "~/.ssh/allowed_signers"),
}

# Tools keep their state under these names too, though they have no dot.
TOOL_FOLDERS = frozenset((
    "go", "snap", "sdk", "R", "perl5", "nltk_data", "scikit_learn_data", "seaborn-data",
    "tensorflow_datasets"))
# A shell or the desktop runs these from the home folder, as soon as they exist.
STARTUP_FILES = frozenset((
    ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".profile",
    ".zshrc", ".zshenv", ".zprofile", ".zlogin", ".xprofile", ".vimrc", ".envrc"))
# fmt: on

_MOVED = "/tmp/.pysbx-caches"
MAVEN_CACHE = f"-Dmaven.repo.local={_MOVED}/maven"
# Where the home folder is read-only, each of these is pointed into the private /tmp.
_CACHE_VARIABLES = {
    "XDG_CACHE_HOME": "xdg",
    "XDG_STATE_HOME": "state",
    "UV_CACHE_DIR": "uv",
    "PIP_CACHE_DIR": "pip",
    "JUPYTER_RUNTIME_DIR": "jupyter",
    "IPYTHONDIR": "ipython",
    "npm_config_cache": "npm",
    "npm_config_store_dir": "pnpm",
    "YARN_CACHE_FOLDER": "yarn",
    "CARGO_HOME": "cargo",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-modules",
    "GOPATH": "go",
    "CCACHE_DIR": "ccache",
    "GRADLE_USER_HOME": "gradle",
}


def home_folder() -> str:
    return os.path.realpath(os.path.join("/", os.path.expanduser("~")))


def cache_folder() -> str:
    return os.path.realpath(os.environ.get("XDG_CACHE_HOME") or f"{home_folder()}/.cache")


def moved_caches() -> dict[str, str]:
    return {name: f"{_MOVED}/{part}" for name, part in _CACHE_VARIABLES.items()}
