"""On the path of the processes that a test starts, so that their runs draw no report. See `_no_report`."""

import sys
import types

page = sys.modules["fedspike.server.report.page"] = types.ModuleType("page")
page.write_report = lambda runs, path: None
