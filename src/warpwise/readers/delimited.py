"""Rows and numbers of a text table, as tools, locales and spreadsheets write them."""

import csv
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from decimal import Decimal

DELIMITERS = (",", ";", "\t", "|")

_ABSENT = re.compile(
    r"\[.*\]|[-–—?]*|[-+]?(?:nan|inf(?:inity)?|∞)|n/?a|null|none|no data|#[a-z/0]+[!?]?", re.IGNORECASE
)
_SPACING = re.compile(r"(?<=\d)[ '’](?=\d{3})")
_NUMBER = re.compile(r"([-+]?)(\d[\d.,]{0,60}|[.,]\d{1,60})((?:[eE][-+]?\d{1,2})?) ?%?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])(?:\d{2,3}\1)*\d{3}")


def split_rows(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """The stripped cells of each line. A stray quote spoils its own line and no other."""
    for line in lines:
        cells = line.split(delimiter)
        if '"' in line:
            try:
                cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                cells = []
        yield [cell.strip() for cell in cells]


def column_key(header: str) -> str:
    """`start_ns` for `Start NS`, `start-ns` and `start (ns)`."""
    return re.sub(r"[\W_]+", "_", header.casefold()).strip("_")


def is_absent(cell: str) -> bool:
    """Whether a cell says that there is no value, as `[N/A]`, `-`, `nan` and `#DIV/0!` do."""
    return _ABSENT.fullmatch(cell) is not None


class Numbers:
    """Reads numbers with either decimal mark and any grouping of thousands.

    Most numbers show what their marks mean. One such as `1.234` does not, and is read as the rest of its
    file suggests; where nothing does, `lone_mark_groups` decides.
    """

    def __init__(self, sample: Iterable[str], *, lone_mark_groups: bool = False) -> None:
        groups: Counter[str] = Counter()
        decimals: Counter[str] = Counter()
        for cell in sample:
            if number := _match(cell):
                group, decimal = _evident_marks(number[2])
                groups[group] += 1
                decimals[decimal] += 1
        # Evident grouping weighs more: one file can mix a locale's numbers with plain C ones.
        if groups["."] != groups[","]:
            self._grouping = max(".,", key=groups.__getitem__)
        elif decimals["."] != decimals[","]:
            self._grouping = min(".,", key=decimals.__getitem__)
        else:
            self._grouping = ".," if lone_mark_groups else ""

    @property
    def points_are_decimal(self) -> bool:
        return "." not in self._grouping

    def exact(self, cell: str) -> Decimal | None:
        """The number, less any percent sign; None if the cell holds none."""
        number = _match(cell)
        if number is None:
            return None
        sign, digits, exponent = number.groups()
        if (grouped := _GROUPED.fullmatch(digits)) and not exponent:
            is_whole = grouped[1] in self._grouping or digits.count(grouped[1]) > 1
            decimal = "" if is_whole else grouped[1]
        else:
            decimal = max(".,", key=digits.rfind)
        whole, _, fraction = digits.partition(decimal) if decimal else (digits, "", "")
        if not whole.isdigit() and whole and not _GROUPED.fullmatch(whole):
            return None
        if fraction and not fraction.isdigit():
            return None
        return Decimal(f"{sign}0{whole.replace('.', '').replace(',', '')}.{fraction}0{exponent}")

    def real(self, cell: str) -> float:
        """The number as a float; NaN if the cell holds none."""
        number = self.exact(cell)
        return math.nan if number is None else float(number)


def _match(cell: str) -> re.Match[str] | None:
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    return _NUMBER.fullmatch(cell) or _NUMBER.fullmatch(_SPACING.sub("", cell))


def _evident_marks(digits: str) -> tuple[str, str]:
    """The grouping and the decimal mark, each where this number alone leaves no doubt."""
    marks = [character for character in digits if character in ".,"]
    if len(marks) > 1:
        return marks[0], marks[-1] if marks[-1] != marks[0] else ""
    if marks and not _GROUPED.fullmatch(digits):
        return "", marks[0]
    return "", ""
