"""A package's releases, as the indexes list them."""

import contextlib
import os
import re
import ssl
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import httpx2
from packaging.version import Version
from unearth import Package, PackageFinder, TargetPython
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from shardcase._support.masking import masked
from shardcase.environments import indexes
from shardcase.environments.indexes import Source
from shardcase.errors import BadInput, CouldNotRun

# The last three are a missing certificate, a malformed address and a SOCKS proxy.
_UNREACHABLE = (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, ImportError)


class _Refused(Exception):
    """An index will not say what it has."""


@dataclass(frozen=True, order=True)
class Release:
    version: Version
    yanked: bool = False


def releases(package: str, python: str) -> list[Release]:
    """Oldest first: all that have an sdist, or a wheel for this platform and that Python."""
    strategy = indexes.for_uv()[1].get("UV_INDEX_STRATEGY")
    first_only = (strategy or indexes.uv_settings().get("index-strategy")) == "first-index"
    files, task = [], f"Could not list the releases of {package}"
    # Any failure is an error, since a partial list would make releases look adjacent.
    try:
        for source in indexes.sources():
            files += (found := _files(source, package, python))
            if found and first_only and not source.flat:
                break
    except _Refused as error:
        raise CouldNotRun(f"{task}: {indexes.REFUSED} ({error}).") from None
    except _UNREACHABLE as error:
        raise CouldNotRun(
            f"{task}: the package index cannot be reached. "
            f"Check the network and pip's index settings.\n{masked(str(error))}"
        ) from None
    # Builds of one release, such as `+cpu`, are that release.
    listed = [(Version(Version(f.version).public), f.link.is_yanked) for f in files if f.version]
    if not listed:
        raise BadInput(f"--package: the index has no package {package!r}.")
    current = {version for version, yanked in listed if not yanked}
    return sorted({Release(version, version not in current) for version, _ in listed})


def refusal(packages: Iterable[str]) -> str | None:
    """How an index refuses to list one of them. uv, like pip, takes that for "no such package"."""
    try:
        for package in packages:
            for source in indexes.sources():
                with contextlib.suppress(*_UNREACHABLE):
                    _files(source, package, None)
    except _Refused as error:
        return str(error)
    return None


def _files(source: Source, package: str, python: str | None) -> list[Package]:
    """The package's files at one source. A refused login is an error, and not an empty list."""
    if "://" in source.url:
        url = _with_login(source)
    else:
        url = Path(source.url).absolute().as_uri()
    target = TargetPython()
    if python:
        target = TargetPython(tuple(map(int, python.split("."))))
    answers: list[httpx2.Response] = []
    with _client(url) as client:
        client.event_hooks["response"] = [answers.append]
        files = list(
            PackageFinder(
                client,  # type: ignore[arg-type]  # unearth's client does not fit its protocol
                index_urls=[] if source.flat else [url],
                find_links=[url] if source.flat else [],
                target_python=target,
            ).find_all_packages(package, allow_yanked=True)
        )
        if not answers or (last := answers[-1]).is_success or last.status_code in (404, 410):
            return files
        if last.status_code == 403:
            # An index in a bucket, such as PyTorch's, answers so for whatever it does not have.
            if not source.default and "Authorization" not in last.request.headers:
                return []
            with client.stream("GET", f"{url.rstrip('/')}/") as front_page:
                if front_page.is_success:
                    return []
    if last.status_code in (401, 403, 407):
        shown = masked(source.url)
        raise _Refused(f"{shown} answered {last.status_code} {last.reason_phrase}")
    last.raise_for_status()
    return files


def _with_login(source: Source) -> str:
    """Its address, with the login that uv would find in its variables or in the keyring."""
    url, variables = httpx2.URL(source.url), indexes.for_uv()[1]
    prefix = "UV_INDEX_" + re.sub(r"\W", "_", source.name or "").upper()
    user, password = (variables.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD"))
    keyring = variables.get("UV_KEYRING_PROVIDER") or indexes.uv_settings().get("keyring-provider")
    if not (user or password):
        user, password = url.username, url.password
    for service in (url.copy_with(userinfo=b""), url.netloc.decode()):
        if user and not password and keyring == "subprocess":
            ask = ["keyring", "get", str(service), user]
            done = subprocess.run(ask, stdin=subprocess.DEVNULL, capture_output=True, text=True)
            password = done.stdout.strip()
    if not password:
        return source.url
    return str(url.copy_with(username=user, password=password))


class _Client(PyPIClient):
    def iter_secure_origins(self) -> Iterable[tuple[str, str, str]]:
        return [("*", "*", "*")]  # uv reads an index over plain HTTP too


def _client(url: str) -> _Client:
    """One that reaches this address as uv does."""
    variables, own, address = indexes.for_uv()[1], indexes.uv_settings(), httpx2.URL(url)
    context = ssl.create_default_context(cafile=variables.get("SSL_CERT_FILE"))
    for folder in filter(None, variables.get("SSL_CERT_DIR", "").split(os.pathsep)):
        context.load_verify_locations(capath=folder)
    if certificate := variables.get("SSL_CLIENT_CERT"):
        context.load_cert_chain(certificate)
    insecure = [*variables.get("UV_INSECURE_HOST", "").split(), *own.get("allow-insecure-host", ())]
    if {address.host, address.netloc.decode()} & {host.rpartition("//")[2] for host in insecure}:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    # The client reads the proxy's variables itself.
    proxy = variables["ALL_PROXY"] if "proxy" in indexes.read() else None
    if not any(address.host.endswith(host) for host in own.get("no-proxy", ())):
        proxy = own.get(f"{address.scheme}-proxy", proxy)
    return _Client(
        verify=context,
        proxy=proxy,
        timeout=float(variables.get("UV_HTTP_TIMEOUT", 30)),
        auth=MultiDomainBasicAuth(prompting=False, index_urls=[url]),
        follow_redirects=True,
    )
