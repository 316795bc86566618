"""A cell that sums a table's numbers by its first column, and draws them.

kiln code --put docs/examples/sales.csv:data.csv docs/examples/analyse.py
"""

# mypy: disable-error-code="import-not-found, import-untyped"
import sys
from io import StringIO
from pathlib import Path

import pandas as pd

try:
    text = Path("data.csv").read_text("utf-8-sig").strip()
except UnicodeError:
    sys.exit("data.csv is not in UTF-8; save it so")
divider = max(",;\t", key=text.partition("\n")[0].count)
layout = {"sep": divider, "skipinitialspace": True, "index_col": False}  # rows may end in a divider
table = pd.read_csv(StringIO(text), **layout).rename(columns=str.strip).iloc[:, 1:]
# Read apart, as text: pandas would take a name such as NA for a gap, and leave its rows out.
names = pd.read_csv(StringIO(text), **layout, usecols=[0], dtype=str, na_filter=False).iloc[:, 0]
names = names.str.strip().rename(names.name.strip())

totals = table.dropna(how="all").groupby(names).sum(numeric_only=True)
if totals.empty:
    sys.exit("data.csv has no column of plain numbers, such as 1234.5, after its first")
for name in table.columns.difference(totals.columns):
    print(f"left out {name!r}, which is not all plain numbers", file=sys.stderr)

totals.plot.bar(title=f"Totals by {totals.index.name}", rot=0)
totals  # noqa: B018 - a cell's last expression is its value
