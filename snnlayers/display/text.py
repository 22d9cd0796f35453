"""Names and numbers as text."""

from collections.abc import Sequence

_TIME_UNITS = ((1e-6, "µs"), (1e-3, "ms"), (1.0, "s"))
_BYTE_UNITS = ((1.0, "B"), (1e3, "kB"), (1e6, "MB"), (1e9, "GB"))
_COUNT_UNITS = ((1.0, ""), (1e3, "k"), (1e6, "M"), (1e9, "G"), (1e12, "T"))


def escape(text: str) -> str:
    """Spell out control characters, so that a name cannot start a line or a colour."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_seconds(seconds: float | None) -> str:
    return _with_unit(seconds, _TIME_UNITS)


def format_bytes(n_bytes: float | None) -> str:
    return _with_unit(n_bytes, _BYTE_UNITS)


def format_count(count: float | None) -> str:
    return _with_unit(count, _COUNT_UNITS)


def format_share(share: float | None) -> str:
    if share is None:
        return ""
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def format_shape(shape: Sequence[int | str] | None) -> str:
    return "" if shape is None else f"({', '.join(map(str, shape))})"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _with_unit(value: float | None, units: Sequence[tuple[float, str]]) -> str:
    """Three digits, in the largest unit of which there is at least one."""
    if value is None:
        return ""
    size, unit = max([units[0], *(entry for entry in units if value >= 0.9995 * entry[0])])
    number = value / size
    is_whole = number >= 99.95 or not number or (size == units[0][0] == 1)
    return f"{number:,.{0 if is_whole else 1 if number >= 9.995 else 2}f} {unit}".rstrip()
