"""The page of a span's study."""

import pytest
from fake_driver import DeviceArray, FakeDriver
from op_functions import function_on
from pages import open_report
from spans import ShapesGpu, use_stand_ins

import coopbench as cb


@pytest.mark.slow
def test_the_page_has_the_bound_and_marks_where_the_rule_switches(home, tab, monkeypatch):
    softmax = function_on(FakeDriver().runtime(), "softmax")
    use_stand_ins(monkeypatch, ShapesGpu(lambda knobs, *_: 1 + 1 / knobs["threads_per_block"] ** 0.1))

    def step(width):
        x = DeviceArray((64, width))
        softmax(x, out=x)

    frame = cb.tune(step, {"width": range(200, 4001)}, effort="quick", trials=16, jobs=16).sort_values("width")
    open_report(tab, home / "trials")
    assert "held out" in tab.locator("#spans").inner_text()
    tab.locator("#spans a").first.click()
    switches = (frame.configuration.fillna(0).diff().fillna(0) != 0).sum()
    assert tab.get_by_role("img", name="Time in ms along width").locator(".switch").count() == switches > 0
