"""Reads ncu's details and raw pages, as text or as CSV."""

import re
from dataclasses import dataclass, field

from ratchet.memory.errors import RatchetError

from ..analysis import Analysis, Metric
from ..kernels import listing, tally
from ..sheets import Row, key, parse_sheet
from .rules import Gauges, diagnose

LAUNCH = re.compile(r"\s*(.+?)(?: \([\d, ]+\)x\([\d, ]+\)|, \d{4}-\w+-\d+ [\d:]+), Context \d+.*?(?:CC ([\d.]+))?\s*")
RULE = re.compile(r"\s*-+ -+ -+\s*")


@dataclass
class Launch:
    kernel: str
    capability: str
    metrics: list[Metric] = field(default_factory=list)
    device: str = ""

    def add(self, row: Row, column: str, name: str, unit: str, section: str = "") -> None:
        """Some metrics are words, such as a cache's configuration."""
        if name and re.fullmatch(r"[-+\d.,\s]+(e[-+]?\d+)?|n/a|nan", row.text(column), re.IGNORECASE):
            value = row.number(column)
            self.metrics.append(Metric(name=name, value=value, unit=unit, table=section, columns={"Value": value}))
        elif name == "device__attribute_display_name":
            self.device = row.text(column)


def parse_report(text: str, source: str) -> Analysis | None:
    if not (launches := _long_csv(text, source) or _wide_csv(text, source) or _text(text, source)):
        return None
    if not launches[-1].metrics:
        raise RatchetError(f"{source} is a truncated ncu report: its last kernel has no metrics")
    times = [Gauges(launch.metrics).nanoseconds for launch in launches]
    kernels = tally((launch.kernel, time if time.known else 0) for launch, time in zip(launches, times, strict=True))
    launch = [launch for launch in launches if launch.kernel == kernels[0].name][-1]
    diagnosis = diagnose(launch.metrics).amended(kernel=launch.kernel, regions=listing(kernels))
    system = {
        "gpu_model": launch.device,
        "gpu_arch": launch.capability and f"sm_{re.sub('[.,]', '', launch.capability)}",
    }
    system = {name: value for name, value in system.items() if value}
    return Analysis(kind="ncu report", diagnosis=diagnosis, kernels=kernels, metrics=launch.metrics, system=system)


def _long_csv(text: str, source: str) -> list[Launch]:
    """The details page: a row for each metric, which leaves out the columns of ncu's advice."""
    sheet = parse_sheet(text, source, "ID", "Kernel Name", "Metric Name", "Metric Unit", "Metric Value", ragged=True)
    launches: dict[str, Launch] = {}
    for row in sheet.rows if sheet else []:
        launch = launches.setdefault(row.text("ID"), Launch(row.text("Kernel Name"), row.text("CC")))
        launch.add(row, "Metric Value", row.text("Metric Name"), row.text("Metric Unit"), row.text("Section Name"))
    return list(launches.values())


def _wide_csv(text: str, source: str) -> list[Launch]:
    """The raw page: a row of units, then a row for each launch."""
    sheet = parse_sheet(text, source, "ID", "Process ID", "Kernel Name")
    if not (sheet and sheet.rows):
        return []
    units, launches = sheet.rows[0], []
    for row in sheet.rows[0 if units.text("ID") else 1 :]:
        launches.append(launch := Launch(row.text("Kernel Name"), row.text("CC")))
        for header in (header for header in sheet.headers if "__" in header):
            launch.add(row, header, header, "" if units.text("ID") else units.text(header))
    return launches


def _text(text: str, source: str) -> list[Launch]:
    """A table lies between rules of dashes, whose gaps mark its columns."""
    launches: list[Launch] = []
    section, rule, in_table = "", "", False
    for number, line in enumerate(text.rstrip().split("\n"), 1):
        if ", Context " in line and (match := LAUNCH.fullmatch(line)):
            launches.append(Launch(match[1], match[2] or ""))
        elif line.lstrip().startswith("Section: "):
            section = line.partition(": ")[2].strip()
        elif RULE.fullmatch(line):
            rule, in_table = line, not in_table
        elif in_table and launches:
            name, unit, value = (line[slice(*span.span())].strip() for span in re.finditer("-+", rule))
            in_table = name != "Metric Name"  # the rule under the headers opens the table again
            row = Row(f"{source}, line {number}", [name], {key(name): value}, decimal=".")
            launches[-1].add(row, name, name, unit, section)
    if launches and in_table:
        raise RatchetError(f"{source} is a truncated ncu report: it ends inside a table. Save the whole output again")
    return launches
