"""The books, in Chromium."""

import csv
from datetime import datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

from browsing import click
from harness import hold
from playwright.sync_api import expect

ZONE = "America/Los_Angeles"


def test_yesterdays_figure_leads_to_its_calls_and_their_export_has_the_same_total(gateway, shop, visit):
    def set_clock(local_time):
        moment = datetime.fromisoformat(local_time).replace(tzinfo=ZoneInfo(ZONE))
        gateway.write("next-clock", str(int(moment.timestamp()) * 1000))
        (gateway.folder / "next-clock").replace(gateway.folder / "clock")

    def pay(order, amount):
        status, reply = gateway.agent("/shop/refunds", {"order_id": f"o-{order}", "amount": amount})
        assert status == 200, reply

    gateway.change(roles={"finance": {"sees": ["refund"]}})
    set_clock("2040-03-10 23:59")
    gateway.restart(TILLKEEPER_TEST_CLOCK=str(gateway.folder / "clock"))
    pay(1, 11)
    # The clocks go forward on this day.
    set_clock("2040-03-11 00:00")
    pay(2, 19.99)
    gateway.approve(hold(gateway, 3, 240))
    hold(gateway, 4, 250)
    set_clock("2040-03-11 23:59")
    pay(5, 0.5)
    set_clock("2040-03-12 00:00")
    pay(6, 13)
    assert shop() == 5

    page = visit("finance-1", "/dashboard", timezone_id=ZONE)
    page.get_by_role("link", name="Yesterday").click()
    expect(page.get_by_label("Time zone")).to_have_value(ZONE)
    expect(page.locator("#totals [data-figure=paid_automatically] a")).to_have_text("20.49 USD")
    figure = page.locator("#totals [data-figure=paid] a")
    expect(figure).to_have_text("260.49 USD")
    figure.click()
    expect(page.locator("#list tbody tr")).to_have_count(3)
    expect(figure).to_have_text("260.49 USD")
    with page.expect_download() as sheet:
        page.get_by_role("link", name="Export CSV").click()
    rows = list(csv.DictReader(sheet.value.path().read_text(encoding="utf-8-sig").splitlines()))
    assert sum(Decimal(row["paid"]) for row in rows) == Decimal("260.49")
    assert {(row["day"], row["timezone"]) for row in rows} == {("2040-03-11", ZONE)}

    page = visit("lead-2", "/dashboard", timezone_id=ZONE)
    expect(page.locator("#partial")).to_be_visible()


def test_the_form_follows_the_chosen_tool_and_its_example_works(gateway, shop, visit):
    page = visit("ops-1", "/policy")
    for tool in page.get_by_label("Its tool").locator("option").all_inner_texts():
        page.get_by_label("Its tool").select_option(tool)
        with page.expect_navigation():
            click(page, "Explain")
        expect(page.get_by_role("status")).to_be_visible()
        expect(page.get_by_label("Its tool")).to_have_value(tool)
