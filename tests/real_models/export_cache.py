"""Keeps exported models in the build folder, for later test runs and for the other workers of this one."""

import fcntl
import hashlib


def export_once(target, sources, export, *details):
    """Calls `export` to write `target`, unless it did so for the same source files and details."""
    fingerprint = hashlib.sha256(
        repr([*details, *(path.read_bytes() for path in sources)]).encode()
    ).hexdigest()
    stamp = target.with_suffix(".fingerprint")
    stamp.parent.mkdir(parents=True, exist_ok=True)
    with stamp.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.read_text() != fingerprint or not target.exists():
            stamp.write_text("")  # an export that is cut short is not taken for the earlier one
            export()
            stamp.write_text(fingerprint)
    return target
