import html
from functools import partial
from urllib.parse import urlsplit

import pytest

from pinfold.store.transaction import Transaction
from pinfold.web.console import agents, receipts, runs
from tests.console.scene import fill
from tests.console.visiting import MARKUP, TEMPORAL_UI, Visitor, links, words
from tests.gate.rig import PER_END_USER, POLICY, on_postgresql, together


def crawl(console):
    pages, waiting = {}, ["/"]
    while waiting:
        if (path := waiting.pop().partition("#")[0]) not in pages:
            pages[path] = response = console.get(path)
            assert response.status_code == 200, (path, words(response))
            waiting += [link for link in links(response) if link.startswith("/")]
    return pages


def follow(console, path, label="Older"):
    """The words of each page, from the first to the last."""
    response = console.get(path)
    yield words(response)
    if f">{label}</a>" in response.text:
        yield from follow(console, html.unescape(response.text.split('rel="next" href="')[1].split('"')[0]), label)


@pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)
def test_every_link_leads_to_a_page_on_which_markup_stays_text(rig, console):
    fill(rig, MARKUP)

    pages = crawl(console)

    assert [path for path, page in pages.items() if "<img src=x" in page.text] == []
    showing = {urlsplit(path).path.split("/")[1] for path, page in pages.items() if MARKUP in words(page)}
    assert showing == {"", "waiting", "agents", "agent", "runs", "receipts", "why", "constitution"}
    assert {link.partition("/namespaces")[0] for page in pages.values() for link in links(page) if "//" in link} == {
        TEMPORAL_UI
    }


def test_a_new_swarms_pages_say_what_to_do(bare):
    with Visitor(bare.swarm) as visitor:
        pages = crawl(visitor.log_in("olive", operator=True))

    assert [path for path in ("/", "/agents", "/runs", "/constitution") if "pinfold " not in words(pages[path])] == []


def test_the_overview_counts_decisions_and_what_needs_a_person(rig, console):
    fill(rig)
    page = console.read("/")

    assert "2 In quarantine 2 Waiting for an answer 1 Unknown outcomes 1 Runs under way" in page
    assert "3 allowed 3 denied 1 put to a person at most 7 in one minute" in page
    rig.wait("2h")
    assert "at most 7 in one hour" in console.read("/")
    assert "No decisions in the last hour" in console.read("/", span="hour")


def test_a_run_is_drawn_with_its_agents_tools_and_verdicts(rig, console):
    page = console.read(f"/runs/{fill(rig)}")

    steps = [
        "starts",
        "call: allowed",
        "returned",
        "message: allowed",
        "asks to call pay",
        "outcome unknown",
        "denied: outcome_unknown",
    ]
    assert [page.index(step) for step in steps] == sorted(page.index(step) for step in steps)
    assert "alice agent look look tool plain plain agent People People pay pay tool" in page


def test_the_constitution_shows_hits_per_rule_and_what_the_shadow_found(rig, console):
    rig.send()
    fill(rig)
    page = console.read("/constitution")

    for expected in ("dear ask 1 hit", "no-leaks forbid 1 hit", "line-5 permit 3 hits", "1 newly denied"):
        assert expected in page
    assert "line-3 permit 1 hit" in console.read("/constitution", version=1)


def test_each_button_acts_in_the_name_of_whoever_is_logged_in(rig, console):
    fill(rig)

    console.press("/waiting", "Reject", reason="Too dear.")
    console.press("/waiting", "It happened")
    console.press("/waiting", "Answer", answer="Yes.", type="text")
    console.press("/waiting", "Countersign eviction", supervisor="warden")
    done = console.press("/waiting", "Release")

    assert "You released plain. It is active." in words(done)
    assert "Nothing is waiting" in console.read("/waiting")
    named = [each.kind for each in rig.receipts() if "olive" in (each.evidence.get("by"), each.evidence.get("person"))]
    assert named[1:] == [
        "approval.reject",
        "tool.resolve",
        "input.answer",
        "enforcement.countersign",
        "enforcement.reverse",
    ]
    assert (rig.standing("bob"), rig.swarm.verify().warnings) == ("evicted", ())


def test_someone_who_is_no_operator_can_only_answer_the_approvals_of_their_role(rig):
    fill(rig)
    rig.swarm.add_person("pat", ["auditor"])
    before, (approval,) = rig.receipts(), rig.swarm.approvals()
    with Visitor(rig.swarm) as pat:
        page = pat.log_in("pat").get("/waiting")
        form = {"token": pat.token, "agent": "bob", "acting_for": "anyone", "happened": "yes", "answer": "Yes."}
        form |= {"approval": approval.id, "verdict": "approve", "call": "0" * 64, "prompt": "0" * 64}
        form |= {"shown": "once", "chains": "any"}
        routes = "/agent/release", "/waiting/outcome", "/waiting/prompt", "/waiting/countersign", "/waiting/approval"
        routes = "/waiting/outcome/force", *routes
        statuses = [pat.post(route, data=form).status_code for route in routes]

    assert page.text.count("<form") == 1
    assert "pinfold person add pat --role auditor --role clerk" in words(page)
    assert (statuses, rig.receipts()) == ([403, 403, 403, 403, 403, 400], before)


@pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)
def test_a_form_that_is_sent_again_is_one_request_and_another_tabs_is_refused(rig, console):
    fill(rig)

    for label, typed in [
        ("Reject", {"reason": "Too dear."}),
        ("It happened", {}),
        ("Answer", {"answer": "5", "type": "number"}),
        ("Countersign eviction", {"supervisor": "warden"}),
        ("Release", {}),
    ]:
        send, send_from_other_tab = (partial(console.form("/waiting", label), **typed) for _ in range(2))
        first, second = together(send, send)
        after = rig.receipts()
        third, other = send(), send_from_other_tab()

        assert {(each.status_code, each.url) for each in (first, second, third)} == {(200, first.url)}, label
        assert (other.status_code, "Nothing was done" in words(other), rig.receipts()) == (400, True, after), label


def test_a_call_that_may_have_acted_is_resolved_as_not_done_only_by_force_and_as_it_was_shown(rig, console):
    run = rig.run_for("ann")
    claim, _ = (rig.claim(step="cut off", run=run) for _ in range(2))
    assert "The call may still be running" in console.read("/waiting")
    assert ">It did not<" not in console.get("/waiting").text
    while_running = console.form("/waiting", "Force: it did not")
    rig.wait("2h")
    once_silent = console.form("/waiting", "It did not")
    rig.report(claim, run=run)

    assert "has reported success" in words(once_silent())
    assert "has reported its outcome since" in words(while_running(sure="yes"))
    assert "The call has reported success" in console.read("/waiting")
    assert "not ticked" in words(console.press("/waiting", "Force: it did not"))
    assert rig.receipts("tool.resolve") == []
    assert "did not take effect" in words(console.press("/waiting", "Force: it did not", sure="yes"))
    assert [each.evidence["forced"] for each in rig.receipts("tool.resolve")] == [True]


def test_nobody_is_told_that_they_made_anothers_decision(rig, console):
    fill(rig)
    done = console.press("/waiting", "Approve")

    with Visitor(rig.swarm) as other:
        assert other.log_in("oscar", operator=True).get(done.url).status_code == 404


def test_no_page_that_refreshes_itself_has_a_button_that_decides(rig, console):
    fill(rig)

    pages = [page.text.partition("<main>")[2] for page in crawl(console).values()]

    assert {("data-live" in page, 'method="post"' in page) for page in pages} == {
        (True, False),
        (False, True),
        (False, False),
    }


def test_a_release_for_one_end_user_frees_no_other(rig, console):
    rig.govern(POLICY, PER_END_USER)
    for user in ("ann", "ben"):
        rig.quarantine(run=rig.run_for(user))
        rig.wait("1s")

    console.press("/agent?name=alice", "Release")

    assert [rig.standing(on_behalf_of=user) for user in ("ann", "ben")] == ["quarantined", "active"]


@pytest.mark.parametrize("database_url", ["sqlite", "postgresql"], indirect=True)
def test_long_lists_are_paged_without_a_gap_or_a_repeat(rig, console, monkeypatch):
    for module in (agents, receipts, runs):
        monkeypatch.setattr(module, "_PAGE", 2)
    started = [rig.run_for("ann") for _ in range(5)]

    assert [sum(page.count(run[:12]) for page in follow(console, "/runs")) for run in started] == [1] * 5
    for only in ("kind=run.start", "user=ann", "agent=alice&kind=run.start"):
        assert [page.count("started a run") for page in follow(console, f"/receipts?{only}")] == [2, 2, 1]
    assert ["carol" in page for page in follow(console, "/agents", "Next page")] == [False, True]


@on_postgresql
def test_a_wrong_address_gets_an_explanation(console):
    for path, status, expected in [
        ("/receipts?agent=alcie", 400, "Did you mean 'alice'?"),
        ("/receipts?before=99999999999999999999999", 400, "no valid before"),
        ("/agent?name=%00", 400, "no valid name"),
        ("/why?id=zzz", 400, "There is no receipt, run or agent"),
        ("/runs/%00", 404, "There is no such run"),
        ("/constitution?version=9", 400, "There is no version 9"),
        ("/constitution/diff", 400, "There is no shadow"),
    ]:
        response = console.get(path)
        assert (response.status_code, expected in words(response)) == (status, True), path


def test_no_page_does_more_work_as_the_log_grows(rig):
    """Counted in the instructions of SQLite's virtual machine."""
    steps, begin, run = [], Transaction.__init__, fill(rig)
    paths = [
        "/",
        "/waiting",
        "/agents",
        "/agent?name=bob",
        "/runs",
        "/runs?running=1",
        f"/runs/{run}",
        "/constitution",
        "/log",
    ]
    paths += [
        "/receipts",
        "/receipts?agent=carol&kind=run.finish",
        "/receipts?user=plain",
        "/why?id=bob",
        f"/why?id={run}",
    ]

    def counting(self, connection, *rest):
        connection.set_progress_handler(lambda: steps.append(1), 10)
        begin(self, connection, *rest)

    def costs(after):
        with pytest.MonkeyPatch.context() as patch:
            for _ in range(after):
                rig.wait("1s")
                rig.finish(rig.start().id)
                rig.send("carol", "alice")
            rig.reopen()
            patch.setattr(Transaction, "__init__", counting)
            with Visitor(rig.swarm) as visitor:
                visitor.log_in("olive", operator=True)
                rig.core.sequencer._settle()
                return {path: (steps.clear(), visitor.read(path), len(steps))[2] for path in paths}

    few, many = costs(60), costs(240)

    assert {path: (few[path], many[path]) for path in paths if many[path] > 1.25 * few[path] + 10} == {}
