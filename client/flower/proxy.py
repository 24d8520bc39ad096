"""The way to the server, by the environment's proxy settings.

httpx would read them itself, but fails on networks and IPv6 addresses in no_proxy, whichever host is asked for.
"""

import ipaddress
import re
import urllib.request
from contextlib import suppress

import httpx

from fedspike.common.errors import InputError
from fedspike.common.formats.credentials import Address, Bundle


def proxy_for(address: Address) -> str | None:
    proxies = urllib.request.getproxies()
    entries = re.split(r"[,\s]+", proxies.get("no", ""))
    if any(_exempts(entry, address) for entry in entries if entry):
        return None
    url = proxies.get("https") or proxies.get("all")
    return url and (re.sub(r"^socks://", "socks5://", url) if "://" in url else f"http://{url}")


def http_client(
    bundle: Bundle, address: Address, timeout: float, headers: dict[str, str] | None = None
) -> httpx.Client:
    """It follows no redirect: a server must not be able to send a node to other hosts."""
    try:
        proxy = proxy_for(address)
        return httpx.Client(verify=bundle.tls(), timeout=timeout, headers=headers, proxy=proxy, trust_env=False)
    except (ValueError, httpx.InvalidURL):  # their text may quote a password
        raise InputError(
            "The proxy in https_proxy or all_proxy must be an http, https or socks5 address. "
            f"Correct it, or add {address.host} to no_proxy."
        ) from None


def _exempts(entry: str, address: Address) -> bool:
    """`*`, a network, an address or a domain, each perhaps with a port."""
    entry = entry.removesuffix(f":{address.port}") if entry.count(":") == 1 or "]:" in entry else entry
    with suppress(ValueError):
        network = ipaddress.ip_network(re.sub(r"[\[\]]", "", entry), strict=False)
        return ipaddress.ip_address(address.host) in network
    return entry == "*" or f".{address.host.lower()}".endswith(f".{entry.lstrip('*.').lower()}")
