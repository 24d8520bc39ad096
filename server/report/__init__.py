"""report.html: one self-contained page about one run or several."""

from pathlib import Path

from fedspike.server.run.results import load_run

REPORT_FILE = "report.html"


def write_beside(folder: Path) -> None:
    from fedspike.server.report.page import write_report  # matplotlib takes a second to import

    (folder / REPORT_FILE).unlink(missing_ok=True)  # one of fewer rounds must not pass for this one
    write_report([load_run(folder)], folder / REPORT_FILE)
