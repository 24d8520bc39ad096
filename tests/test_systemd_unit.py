import configparser

from helpers import ROOT


def test_no_failure_stops_the_service_for_good():
    """Data that is not mounted yet, and a captive portal's certificate, both end `fedspike join` with status 2."""
    unit = configparser.ConfigParser(strict=False, interpolation=None)
    unit.read(ROOT / "deploy/fedspike-node.service")
    service = unit["Service"]
    assert (service["Restart"], service["SuccessExitStatus"]) == ("on-failure", "130")
    assert ("RestartPreventExitStatus" in service, unit["Unit"]["StartLimitIntervalSec"]) == (False, "0")
