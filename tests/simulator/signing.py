"""Opaque tokens that carry their own facts, so that checking a replay needs no memory of the reply."""

import base64
import hashlib
import hmac
import json
import secrets


def digest(text):
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:24]


class Signer:
    def __init__(self):
        self._key = secrets.token_bytes(32)

    def seal(self, **facts):
        payload = json.dumps(facts).encode()
        return base64.b64encode(hmac.digest(self._key, payload, "sha256") + payload).decode()

    def open(self, token):
        """The sealed facts, or None if the token is damaged or someone else's."""
        try:
            data = base64.b64decode(token, validate=True)
        except (TypeError, ValueError):
            return None
        if not hmac.compare_digest(data[:32], hmac.digest(self._key, data[32:], "sha256")):
            return None
        return json.loads(data[32:])
