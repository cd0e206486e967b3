"""An operator on call, in Chromium, against `pinfold up`."""

import pytest
from playwright.sync_api import expect

from tests.cli.harness import write
from tests.console.visiting import MARKUP, PATIENCE_MS, chromium
from tests.gate.rig import POLICY, QUARANTINE_AT_ONCE
from tests.rehearsal.support import ask

APP = """
import pinfold

app = pinfold.App("shop")

@app.tool
def pay(amount: int, memo: str) -> str:
    return f"paid {amount}"

@app.agent
async def buyer(memo: str) -> str:
    return await pinfold.call(pay, amount=500, memo=memo)
"""
VENDOR = f"vendor {MARKUP}"


@pytest.fixture
def page():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as browser:
        page, complaints = browser.new_page(), []
        page.set_default_timeout(PATIENCE_MS)
        page.on("dialog", lambda dialog: complaints.append(dialog.message))
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda line: "401" in line.text or complaints.append(line.text))
        yield page
    assert complaints == []


def test_from_a_stopped_vendor_to_its_release_and_from_a_waiting_call_to_its_end(cli, up, spawn, page):
    cli("init", "--bare")
    write("app.py", APP)
    write("constitution.cedar", ask("dear", "context.args.amount > 100", "purchasing") + POLICY)
    write("engine.yaml", f"enforcement_rules:\n{QUARANTINE_AT_ONCE}")
    cli("person", "add", "olive", "--role", "purchasing")
    cli("agent", "add", VENDOR)
    announced = up("--as", "olive", "--console-port", 0).ready()
    shown = page.locator("main")

    assert page.goto(announced["console_url"]).status == 401
    page.goto(announced["login_url"])
    expect(shown).to_contain_text("Nothing needs you")
    spawn("send", f"<b>{MARKUP}", "--from", VENDOR, "--to", "buyer", "--tag", "leak", "--tag", f"<i>{MARKUP}")

    # Nothing reloads the page: it keeps itself up to date.
    page.get_by_role("listitem").filter(has_text=f"{VENDOR} is in quarantine").get_by_role("link", name="Why").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{VENDOR} was quarantined under leaks")
    for typed in ("<b><img src=x onerror=", "<i><img src=x onerror=", 'when { context.tags.contains("leak") };'):
        expect(shown).to_contain_text(typed)
    assert shown.locator("img, b, i").count() == 0
    page.get_by_role("button", name="Release").click()
    expect(page.get_by_role("status")).to_have_text(f"You released {VENDOR}. It is active.")

    page.get_by_role("link", name="Runs").click()
    run = spawn("run", "buyer", f"<u>{MARKUP}")
    shown.locator("a.id").click()
    expect(page.locator(".sequence")).to_contain_text("asks to call pay")
    assert page.get_by_role("link", name="Open in Temporal").get_attribute("href").startswith(announced["ui_url"])
    watching = page.url
    page.get_by_role("link", name="Waiting").click()
    expect(page.locator("pre.content")).to_contain_text('"memo": "<u><img src=x onerror=')
    page.get_by_role("button", name="Approve").click()
    expect(page.get_by_role("status")).to_have_text("You approved buyer's call of pay. It needs nobody else.")
    page.goto(watching)
    expect(page.get_by_role("heading", level=1)).to_have_text("Run of buyer completed")
    expect(page.locator(".sequence")).to_contain_text("olive approves")
    assert run.finish().out == "paid 500\n"

    page.get_by_role("button", name="Log out").click()
    assert page.goto(watching).status == 401
