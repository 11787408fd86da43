"""The host side of the sandbox's network: bridges, published ports and the built-in proxy.

A socket stays in the network namespace where it was made. So stage two makes each listener on the
sandbox's loopback and hands it out, and one asyncio thread of the launcher serves them all.

1. `names` answers a lookup of an allowed name with an address that stands for it.
2. csrc/stage_two/redirect.c turns a connect to that address into one to `proxy`.
3. `rules` decides, and `router` resolves the name once and dials the addresses that passed.
4. `tunnel` relays the bytes, after a look at a TLS hello. For secrets and URL rules, `http_proxy`
   reads each request and writes it anew instead.

Plans are printed, and copied to a session's clients, so they hold only a secret's stand-in and a
fingerprint. The values and the certificate authority's key are only in `inspection`.
"""
