"""Where packages come from: the user's settings of pip, which uv ignores, and of uv."""

import configparser
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

from platformdirs import site_config_dir, user_config_path

from shardcase._support.files import read_text
from shardcase._support.toml import read_toml
from shardcase.errors import BadInput, CouldNotRun

# Variables rather than arguments: an index address can hold a password, and `ps` shows arguments.
_UV_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "timeout": "UV_HTTP_TIMEOUT",
    "retries": "UV_HTTP_RETRIES",
    "client-cert": "SSL_CLIENT_CERT",
}
REFUSED = "the package index refused access. Check its token or password, which may have expired"
_SYSTEM_CERTIFICATES = Path("/etc/ssl/certs")
# Of uv's settings, those count that say where packages come from and how they are built. Which
# versions are chosen, how they are printed and where they go is for shardcase to say.
_IGNORED = re.compile(
    "resolution|prerelease.*|fork-strategy|upgrade.*|(override|exclude)(-dependencies)?"
    "|require-hashes|no-config"
)
_KEPT_OF_PIP_TABLE = re.compile(
    "(no-|extra-)?index.*|find-links|keyring-provider|torch-backend|exclude-newer.*|link-mode"
    "|(no|only)-(build|binary).*|extra-build-.*|config-settings.*|dependency-metadata"
)


def _files() -> list[Path]:
    """pip's configuration files, the one that wins last."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    shared = site_config_dir("pip", multipath=True).split(os.pathsep)
    files = [*(Path(folder, "pip.conf") for folder in shared), Path("/etc/pip.conf")]
    if not (named and os.path.exists(named)):
        files += [Path.home() / ".pip" / "pip.conf", user_config_path("pip") / "pip.conf"]
    files.append(Path(sys.prefix, "pip.conf"))
    if named:
        files.append(Path(named))
    return files


def read() -> dict[str, str]:
    """What `pip install` would use, by option name."""
    parser = configparser.RawConfigParser(strict=False)
    try:
        for file in filter(Path.is_file, _files()):
            parser.read_string(read_text(file), str(file))
    except (configparser.Error, BadInput) as error:
        raise CouldNotRun(f"pip's configuration cannot be read: {error}") from None
    pairs = [pair for s in ("global", "install") if s in parser for pair in parser.items(s)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {
        name.lower().replace("_", "-").removeprefix("default-"): value
        for name, value in pairs
        if value.strip()
    }


def _is_on(value: str | None) -> bool:
    return (value or "").lower() in ("1", "true", "yes", "on", "y", "t")


def _option(variable: str) -> str:
    """The setting that one of uv's variables stands for, and nothing for any other variable."""
    if not variable.startswith("UV_"):
        return ""
    return variable.removeprefix("UV_").lower().replace("_", "-")


def _uv_files() -> list[Path]:
    """The user's uv.toml and the system's. A project's own is about that project."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named)]
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "uv", "uv.toml")
    folders = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    system = [file for folder in folders if os.path.isfile(file := Path(folder, "uv", "uv.toml"))]
    if _is_on(os.environ.get("UV_NO_CONFIG")):
        return []
    if _is_on(os.environ.get("UV_NO_SYSTEM_CONFIG")):
        system = []
    return list(filter(os.path.isfile, [user, *system[:1]]))


def combined(first: Any, second: Any) -> Any:
    """As uv merges settings: lists are joined, and otherwise the first wins."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: combined(first.get(key), second.get(key)) for key in first | second}
    if isinstance(first, list) and isinstance(second, list):
        return first + second
    return second if first is None else first


def _anchored(value: Any, folder: Path, key: str = "") -> Any:
    """With the places that are relative to a uv.toml made absolute."""
    if isinstance(value, dict):
        return {name: _anchored(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchored(item, folder, key) for item in value]
    is_place = key in ("url", "index-url", "extra-index-url", "find-links")
    if is_place and "://" not in str(value):
        return str(folder / value)
    return value


def uv_toml() -> dict[str, Any]:
    """What counts of the user's files, as one file for uv."""
    table: dict[str, Any] = {"pip": {}}
    for file in _uv_files():
        try:
            table = combined(table, _anchored(read_toml(file), file.absolute().parent))
        except (BadInput, TypeError) as error:
            raise CouldNotRun(f"uv's configuration cannot be read: {error}") from None
    pip = {key: value for key, value in table["pip"].items() if _KEPT_OF_PIP_TABLE.fullmatch(key)}
    table["pip"] = pip
    return {key: value for key, value in table.items() if not _IGNORED.fullmatch(key)}


def uv_settings() -> dict[str, Any]:
    """What `uv pip` takes from that file."""
    table = uv_toml()
    return dict(combined(table.pop("pip"), table))


def names_an_index() -> bool:
    """Whether the user has said, to pip or to uv, where packages come from."""
    variables = [_option(name) for name, value in os.environ.items() if value]
    where = re.compile(r"(default-|no-|extra-)?index(-url)?|find-links|offline|torch-backend")
    return any(map(where.fullmatch, [*read(), *variables, *uv_settings()]))


def for_uv() -> tuple[list[str], dict[str, str]]:
    """Arguments and variables for `uv pip`. Where the user has set uv's own variable, that wins."""
    settings, variables = read(), {}
    for option, variable in _UV_VARIABLES.items():
        words = list(map(os.path.expanduser, settings.get(option, "").split()))
        if option == "find-links":  # pip passes over a folder that is not there, and uv stops
            words = [word for word in words if "://" in word or os.path.exists(word)]
        if words:
            variables[variable] = ("," if option == "find-links" else " ").join(words)
    if "UV_HTTP_TIMEOUT" in variables:  # whole seconds only
        variables["UV_HTTP_TIMEOUT"] = variables["UV_HTTP_TIMEOUT"].partition(".")[0]
    own = uv_settings()
    if "index-strategy" not in own:  # pip takes the best version from all indexes together
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    if "keyring-provider" not in own and _uses_keyring(settings):
        variables["UV_KEYRING_PROVIDER"] = "subprocess"
    variables |= {n: value for n, value in os.environ.items() if not _IGNORED.fullmatch(_option(n))}
    if proxy := settings.get("proxy"):  # pip then ignores the variables, NO_PROXY too
        variables = {n: value for n, value in variables.items() if not n.lower().endswith("_proxy")}
        if "://" not in proxy:
            proxy = f"http://{proxy}"
        variables |= dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"], proxy)
    arguments = []
    if _is_on(settings.get("no-index")):
        arguments.append("--no-index")
    return arguments, variables | _certificates(settings)


def _uses_keyring(settings: dict[str, str]) -> bool:
    provider = settings.get("keyring-provider", "auto")
    off = provider == "disabled" or (provider == "auto" and _is_on(settings.get("no-input")))
    return not off and bool(shutil.which("keyring"))


def _certificates(settings: dict[str, str]) -> dict[str, str]:
    """pip trusts the system's store, and a bundle besides. uv trusts only what it is given."""
    bundle = os.path.expanduser(settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE", ""))
    folders, variables = [], {}
    if os.path.isdir(bundle):
        folders.append(bundle)
    elif bundle:
        variables["SSL_CERT_FILE"] = bundle
    if named := os.environ.get("SSL_CERT_DIR"):
        folders.append(named)
    elif (bundle or not os.environ.get("SSL_CERT_FILE")) and any(_SYSTEM_CERTIFICATES.glob("*")):
        folders.append(str(_SYSTEM_CERTIFICATES))
    if folders:
        variables["SSL_CERT_DIR"] = os.pathsep.join(folders)
    return variables


class Source(NamedTuple):
    url: str
    name: str | None = None
    flat: bool = False
    """One page or folder of files, as for find-links."""
    default: bool = False
    explicit: bool = False


def sources() -> list[Source]:
    """Where `uv pip` looks, in its order."""
    (options, variables), own = for_uv(), uv_settings()

    def named(variable: str, default: bool = False) -> list[Source]:
        found = re.findall(r"(?:([\w.-]+)=)?(\S+)", variables.get(variable, ""))
        return [Source(url, name or None, default=default) for name, url in found]

    def written(entry: Any, **kind: bool) -> Source:
        table = entry if isinstance(entry, dict) else {"url": entry}
        kind |= {key: table[key] for key in ("default", "explicit") if key in table}
        return Source(
            table.get("url", ""), table.get("name"), table.get("format") == "flat", **kind
        )

    given = [
        *named("UV_DEFAULT_INDEX", default=True),
        *named("UV_INDEX"),
        *named("UV_EXTRA_INDEX_URL"),
        *named("UV_INDEX_URL", default=True),
        *map(written, [*own.get("index", ()), *own.get("extra-index-url", ())]),
        written(own.get("index-url", "https://pypi.org/simple"), default=True),
    ]
    unique: dict[object, Source] = {}
    for source in given:
        unique.setdefault(source.name or source, source)
    extra = [source for source in unique.values() if not source.default]
    default = next(source for source in unique.values() if source.default)
    indexes = [*extra, default]
    if "--no-index" in options or own.get("no-index"):
        indexes = []
    links = [
        *filter(None, variables.get("UV_FIND_LINKS", "").split(",")),
        *own.get("find-links", ()),
    ]
    return [
        *(written(link)._replace(flat=True) for link in links),
        *(source for source in indexes if not source.explicit),
    ]
