import pytest
from browsing import unfold

from whyloop.analysis.attribution import Question
from whyloop.analysis.report.writing import write_report

pytestmark = pytest.mark.slow


def follow(page, selector):
    """Tab to an element, and press Enter."""
    page.wait_for_selector(selector)
    for _ in range(40):
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    pytest.fail(f"the keyboard does not reach {selector}")


def click(page, selector):
    page.locator(selector).first.click()


@pytest.mark.parametrize("go", [click, follow])
def test_from_a_share_to_the_command_that_replays_its_step(visit, serve, helpdesk, go):
    page = visit(serve(helpdesk))
    go(page, ".picture a[href*='estimand=shapley&of=scratchpad']")
    page.wait_for_url("**/flips?*")
    assert page.locator(".rows a").all_inner_texts() == ["close", "thanks"]
    go(page, ".rows a")
    page.wait_for_url("**/compare?*#divergence")
    assert "step 0, in what the model was shown" in page.inner_text("#divergence h4")
    assert page.locator("#divergence .differs .text").all_inner_texts() == [
        "(withheld)",
        "(the whole observation)",
    ]
    go(page, "#divergence .command button")
    page.wait_for_selector("button:text('Copied')")
    assert page.evaluate("navigator.clipboard.readText()") == page.text_content("#divergence .command pre")


def test_search_opens_an_episode_at_its_match_and_then_its_prompt(visit, serve, helpdesk):
    page = visit(serve(helpdesk), "/episodes")
    page.keyboard.type("/unknown TICKET_id\n")
    page.wait_for_url("**/episodes?q=*")
    page.select_option("[name=outcome]", "solved")
    click(page, "button:text('Filter')")
    page.wait_for_url("**outcome=solved*")
    assert page.inner_text("h1") == "1 episode"
    click(page, ".rows a")
    page.wait_for_url("**#step-1")
    assert page.inner_text(":target mark") == "Unknown ticket_id"
    page.keyboard.press("k")
    assert "unknown_tool" in page.inner_text("#step-0:focus .rejected")
    assert "s in the model" in page.inner_text("#step-0 h4")
    click(page, "a:text('prompt 1')")
    assert "There is no tool 'list_tickets'" in page.inner_text("pre:has-text('Thanks')")


def test_the_form_and_the_sql_box_keep_their_state_in_the_address(visit, serve, helpdesk):
    page = visit(serve(helpdesk))
    click(page, "summary:text('Ask another question')")
    page.check("[name=factor][value=regenerate]")
    page.select_option("[name=metric]", "steps")
    click(page, "button:text('Ask')")
    page.wait_for_url("**metric=steps*")
    page.reload()
    assert "regenerate on raises the steps per episode by 200%" in page.inner_text("h1")
    click(page, "a:text('SQL')")
    page.fill("textarea", "select count(*) from trajectories")
    page.keyboard.press("Control+Enter")
    assert page.inner_text(".result td") == "48"
    assert "metric=steps" in page.url


def test_markup_is_text_and_fits_a_phone(visit, serve, hostile, tmp_path):
    [report] = write_report(hostile, tmp_path / "report.html", Question())
    paths = [
        "/",
        "/costs",
        "/episodes?q=onerror",
        "/compare?a=aa1&b=ab1",
        "/episode?id=aa1&q=<img",
        "/prompt?id=aa1",
    ]
    for origin, path in [(report.as_uri(), ""), *((serve(hostile), path) for path in paths)]:
        page = visit(origin, path)
        page.set_viewport_size({"width": 375, "height": 700})
        assert "<img src=/x onerror=alert(1)></text></svg>" in page.text_content("main"), path
        assert "\x1b" not in unfold(page).inner_text("main"), path
        assert page.locator("img, main script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
