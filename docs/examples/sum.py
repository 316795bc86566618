"""Sums the numeric columns of a CSV file that has a header, and writes the sums to sums.csv.

kiln run --put data.csv --put sum.py --get out -- python3 sum.py
"""

import argparse
import csv
import decimal
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path


class BadTable(Exception):
    """The file is not a table of numbers."""


@dataclass
class Column:
    name: str
    total: Decimal = Decimal(0)  # not a float, so that money adds up to the cent
    count: int = 0
    flaw: str = ""  # why it is not numeric

    def add(self, cell: str, line: int) -> None:
        try:
            number = Decimal(cell)
            if number.is_finite():
                self.total += number
                self.count += 1
                return
        except decimal.DecimalException:
            if not cell.strip():
                return
        self.flaw = f"line {line} has {cell[:40]!r}"


def read_rows(lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Yields each row that is not blank, with its line number."""
    reader = csv.reader(lines, strict=True)
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield reader.line_num, row
    except csv.Error as error:
        raise BadTable(f"line {reader.line_num}: {error}") from error
    except UnicodeDecodeError as error:
        raise BadTable("it is not UTF-8 text; convert it with iconv") from error


def sum_columns(lines: Iterable[str]) -> list[Column]:
    rows = read_rows(lines)
    _, header = next(rows, (0, []))
    if not header:
        raise BadTable("it is empty")
    columns = [Column(name.strip()) for name in header]
    for line, row in rows:
        if len(row) != len(columns):
            raise BadTable(f"line {line} has {len(row)} fields, but the header has {len(columns)}")
        for column, cell in zip(columns, row, strict=True):
            if not column.flaw:
                column.add(cell, line)
    return columns


def keep_numeric(columns: list[Column]) -> list[Column]:
    numeric = []
    for column in columns:
        if column.count and not column.flaw:
            numeric.append(column)
        else:
            print(f"sum.py: left out {column.name!r}: {column.flaw or 'it has no values'}", file=sys.stderr)
    if not numeric:
        raise BadTable("it has no numeric column; fields must be divided by commas")
    return numeric


def write_sums(columns: list[Column], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "sums.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["column", "count", "sum"])
        writer.writerows([column.name, column.count, column.total] for column in columns)


def main() -> None:
    parser = argparse.ArgumentParser(description="Sums the numeric columns of a CSV file.")
    parser.add_argument("table", nargs="?", type=Path, default="data.csv", help="default: %(default)s")
    parser.add_argument("out", nargs="?", type=Path, default="/home/user/out", help="default: %(default)s")
    options = parser.parse_args()
    decimal.getcontext().prec = 100
    csv.field_size_limit(sys.maxsize)

    try:
        with options.table.open(encoding="utf-8-sig", newline="") as file:
            columns = keep_numeric(sum_columns(file))
        write_sums(columns, options.out)
    except BadTable as error:
        sys.exit(f"sum.py: {options.table}: {error}")
    except OSError as error:
        sys.exit(f"sum.py: {error.filename or options.out}: {error.strerror}")
    for column in columns:
        print(f"{column.name}: {column.total}")


if __name__ == "__main__":
    main()
