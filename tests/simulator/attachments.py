"""Checks an image or a PDF as far as its first bytes."""

import base64
import re

from .errors import need
from .request import SeenAttachment

PDF = "application/pdf"
IMAGES = {"image/png": b"\x89PNG", "image/jpeg": b"\xff\xd8\xff", "image/gif": b"GIF8", "image/webp": b"RIFF"}


def add(request, media_type, encoded, name=None, *, is_image):
    signatures = IMAGES if is_image else {PDF: b"%PDF"}
    need(media_type in signatures, f"media_type: Input should be {' or '.join(map(repr, signatures))}")
    data = base64.b64decode(encoded, validate=True)
    message = "Could not process image" if is_image else "The PDF specified was not valid."
    code = "image_parse_error" if is_image and request.api != "anthropic" else None
    need(data.startswith(signatures[media_type]), message, code=code)
    request.attachments.append(SeenAttachment(media_type, data, name))


def add_data_url(request, url, name=None, *, is_image):
    match = re.match(r"data:([\w/]+);base64,", url)
    need(match, "Expected a base64-encoded data URL.", code="invalid_value")
    add(request, match[1], url[match.end() :], name, is_image=is_image)
