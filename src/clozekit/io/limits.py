"""Limits on files, far above real use, so that a wrong or broken one is refused quickly."""

from clozekit.errors import InputError

MAX_FIELD_CHARACTERS = 10_000_000
MAX_UNPACKED_BYTES = 1_000_000_000


def check_field(characters: int, place: str) -> None:
    if characters > MAX_FIELD_CHARACTERS:
        raise InputError(f"{place} is longer than the limit of {MAX_FIELD_CHARACTERS:,} characters.")


def check_unpacked(size: int, name: str) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES:,} bytes. "
            "Split it into smaller files."
        )
