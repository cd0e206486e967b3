"""One act decides one request: the one that the person was looking at. In Chromium, with a real mouse and keyboard."""

import os
import time

import pytest
from playwright.sync_api import expect

from pinfold.swarm import logins
from tests.console.queues import BUTTONS, approvals, offenders, questions
from tests.console.visiting import PATIENCE_MS, chromium, served
from tests.gate.rig import cases

# CLICK_GAP_STEP=50 tries every 50 ms instead.
GAPS_MS = range(0, 801, int(os.environ.get("CLICK_GAP_STEP", "400")))


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=PATIENCE_MS)
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_tab(rig, browser):
    """Opens a page as Olive. Nothing here may depend on a script, so they are off unless asked for."""
    rig.swarm.add_person("olive", ["clerk"])
    contexts = {}

    def open_tab(path="/waiting", scripts=False):
        if scripts not in contexts:
            context = contexts[scripts] = browser.new_context(base_url=url, java_script_enabled=scripts)
            context.set_default_timeout(PATIENCE_MS)
            secret = logins.new_link(rig.core, "olive", operator=True)[1]
            context.request.get("/login", params={"token": secret}, max_redirects=0)
        page = contexts[scripts].new_page()
        page.goto(path)
        return page

    with served(rig.swarm) as url:
        yield open_tab
        for context in contexts.values():
            context.close()


def button(page, label):
    return page.get_by_role("button", name=label, exact=True).first


def centre(element):
    element.scroll_into_view_if_needed()
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def click_twice(page, at, gap_ms):
    """The pointer stays where it is, whatever the page does."""
    page.mouse.move(*at)
    for count in (1, 2):
        began = time.monotonic()
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        if count == 1:
            page.wait_for_timeout(max(0, gap_ms - 1000 * (time.monotonic() - began)))


def told(page):
    return page.locator("main [role=status], main [role=alert]:visible")


@cases("pressed", BUTTONS)
def test_a_double_click_acts_once_and_the_page_says_so(rig, open_tab, pressed):
    pressed.fill(rig, len(GAPS_MS) + 3)
    page = open_tab(pressed.path, scripts=True)

    for done, gap in enumerate([*GAPS_MS, 350], 1):
        if done > len(GAPS_MS):
            page = open_tab(pressed.path, scripts=False)
        if not button(page, pressed.label).count():  # Someone who works down a queue leaves no page that has the next.
            page.goto(pressed.path)
        pressed.prepare(page)
        click_twice(page, centre(button(page, pressed.label)), gap)

        expect(told(page)).to_contain_text(pressed.notice)
        assert len(rig.receipts(pressed.receipt)) == done, f"{gap} ms apart"
        # So no later click can decide anything either.
        assert page.locator("main form").count() == 0


def test_the_second_click_on_a_link_presses_no_button_of_the_page_that_it_opens(rig, open_tab):
    approvals(rig, 2)
    page = open_tab(scripts=True)
    at = centre(button(page, "Approve"))
    # Stops the page's time, so that a slow machine still clicks in its first moment.
    clock = page.context.new_cdp_session(page)
    clock.send("Animation.enable")
    clock.send("Animation.setPlaybackRate", {"playbackRate": 0})
    with page.expect_navigation():
        page.get_by_role("link", name="Waiting").click()

    page.mouse.click(*at, click_count=2)

    lengths = page.evaluate("document.getAnimations().map(each => each.effect.getTiming().duration)")
    assert min(lengths) > GAPS_MS[-1]
    clock.send("Animation.setPlaybackRate", {"playbackRate": 1})
    button(page, "Reject").click()
    expect(told(page)).to_contain_text("You rejected")
    assert rig.receipts("approval.grant") == []


@cases("key", {"Enter": "Enter", "Space": " "})
def test_a_key_that_is_held_and_then_pressed_again_acts_once(rig, open_tab, key):
    approvals(rig, 3)
    page = open_tab()
    button(page, "Approve").focus()

    for _ in range(10):
        page.keyboard.down(key)
    page.keyboard.up(key)
    page.keyboard.press(key)
    expect(told(page)).to_contain_text("You approved")
    page.keyboard.press(key)
    page.reload()

    expect(told(page)).to_contain_text("You approved")
    assert len(rig.receipts("approval.grant")) == 1


def test_going_back_puts_nothing_that_was_typed_on_the_next_card(rig, open_tab):
    questions(rig, 3)
    page = open_tab()
    BUTTONS["answer"].prepare(page)
    button(page, "Answer").click()
    expect(told(page)).to_contain_text("You answered")

    page.go_back()

    assert [each.input_value() for each in page.get_by_label("Answer").all()] == ["", ""]
    assert page.locator("input:checked").count() == 0


def test_an_old_tab_does_not_release_a_later_quarantine(rig, open_tab):
    offenders(rig, 1)
    old, new = open_tab(), open_tab()
    button(new, "Release").click()
    expect(told(new)).to_have_text("You released agent-00. It is active.")
    rig.quarantine("agent-00")

    button(old, "Release").click()

    expect(told(old)).to_contain_text("Nothing was done")
    assert rig.standing("agent-00") == "quarantined"
