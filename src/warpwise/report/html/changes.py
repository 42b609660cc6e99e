"""Which figures and tables of a diff the page shows."""

from warpwise.report import changes
from warpwise.report.html.sections import Tile
from warpwise.report.html.tables import Cell, Column, Row, Table, table, time, words


def tiles(data: Row) -> list[Tile]:
    return [
        Tile(
            label, changes.verdict(row), f"{changes.side(row['before_us'])} → {changes.side(row['after_us'])}"
        )
        for label, row in changes.headlines(data)
    ]


def _verdict(row: Row) -> Cell:
    return Cell(changes.verdict(row), row["change"] or 0, style=row["status"])


def _name(row: Row) -> Cell:
    return Cell(changes.label(row), note=changes.diagnosis(row), title=row["name"])


def _changes(key: str, title: str, rows: list[Row]) -> Table:
    largest = abs(rows[0]["change_us"]) or 1

    def growth(row: Row) -> Cell:
        return Cell(
            changes.growth(row), row["change_us"], bar=abs(row["change_us"]) / largest, style=row["status"]
        )

    sides = [time("Before", "before_us"), time("After", "after_us")]
    return table(
        key,
        title,
        rows,
        [Column("Name", _name, False), *sides, Column("Change", growth), Column("Verdict", _verdict)],
    )


def _step_columns(title: str, key: str) -> list[Column]:
    sides = [time(f"{title} before", key, "before_us"), time("After", key, "after_us")]
    return [*sides, Column("Verdict", lambda row: _verdict(row[key]))]


def tables(data: Row) -> list[Table]:
    device = _step_columns("Device time", "device_time") if data["measure"] == "device" else []
    step_columns = [words("Step", "name"), *device, *_step_columns("Step time", "step_time")]
    steps = table("steps", "Steps", data.get("steps", []), step_columns)
    return [*(_changes(*each) for each in changes.tables(data)), steps]
