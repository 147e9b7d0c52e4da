"""Signatures: a file's output kind and checksum, stored in a comment or metadata field.

A signature detects accidental replacement of an edited file. It is not a security measure.
"""

import hashlib
import re
import zlib

_SIGNATURE = re.compile(rb'mucg ([a-z-]+) checksum [0-9a-f]{16}')


def add_signature(content: bytes, kind_name: str, file_format: str) -> bytes:
    """Return `content` with a signature that readers of `file_format` ignore."""
    signature = f'mucg {kind_name} checksum {hashlib.sha256(content).hexdigest()[:16]}'
    offset = _find_signature_offset(content, file_format)
    return content[:offset] + _encode_field(signature.encode(), file_format) + content[offset:]


def has_signature(content: bytes) -> bool:
    """Return whether `content` contains a signature of any kind, valid or not."""
    return _SIGNATURE.search(content) is not None


def verify_signature(content: bytes, kind_name: str, file_format: str) -> bool:
    """Return whether `content` is an unmodified result of `add_signature` with these arguments."""
    return any(
        content == add_signature(unsigned, kind_name, file_format)
        for match in _SIGNATURE.finditer(content)
        if match[1].decode() == kind_name
        for unsigned in [content.replace(_encode_field(match[0], file_format), b'', 1)]
    )


def _encode_field(signature: bytes, file_format: str) -> bytes:
    match file_format:
        case 'html' | 'svg' | 'md':
            return b' <!-- %b -->' % signature
        case 'tex' | 'pdf':
            return b'\n%% %b' % signature
        case 'py':
            return b'\n# %b' % signature
        case 'csv':
            return b',%b' % signature
        case 'json':
            return b',\n "signature": "%b"' % signature
        case 'png':
            chunk = b'tEXtComment\0%b' % signature
            return (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
        case 'onnx':  # protobuf: an entry (key, value) of ModelProto.metadata_props, field 14
            entry = b'\x0a\x09signature\x12%c%b' % (len(signature), signature)
            return b'\x72%c%b' % (len(entry), entry)
    raise ValueError(f'file_format={file_format!r} has no signature field.')


def _find_signature_offset(content: bytes, file_format: str) -> int:
    match file_format:
        case 'csv':  # an extra cell of the header row
            return content.find(b'\r\n')
        case 'json':
            return content.rfind(b'\n}')
        case 'pdf':  # after all objects, so that their offsets stay valid
            return content.rfind(b'\nstartxref')
        case 'png':  # before the IEND chunk
            return len(content) - 12
        case 'onnx':
            return len(content)
    return len(content.rstrip(b'\n'))
