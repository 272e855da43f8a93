"""Episodes to show in a browser, and ways to read a page as a person does."""

from support import episode

from whyloop.schema import Arm, Task
from whyloop.schema.base import digest

PHONE = {"width": 390, "height": 800}

# The texts that the window, or a box around them, cuts off.
CLIPPED = """selector => [...document.querySelectorAll(selector)].filter(each => {
    const box = each.getBoundingClientRect();
    const frame = each.closest(".scrolls, .card, body").getBoundingClientRect();
    return box.width && (box.left < frame.left - 2 || box.right > Math.min(frame.right, innerWidth) + 2);
}).map(each => each.textContent)"""


def played(
    task, solved, *, model="m", env="e", kind=None, tags=None, components=None, scaffold=None, **fields
):
    """An episode of the arm that these labels make."""
    arm_id = digest(model, scaffold, components, tags)
    arm = Arm(arm_id=arm_id, model=model, scaffold=scaffold, components=components or {}, tags=tags or {})
    task = Task(env=env, task_id=str(task), kind=kind)
    return episode(solved=solved, **{"episode_key": f"{arm_id}{task}", "arm": arm, "task": task} | fields)


def click(page, selector):
    """Follow a link or a button, and wait for its page."""
    with page.expect_navigation():
        page.locator(selector).first.click()


def unfold(page):
    """Open all that a page has on request."""
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    return page


def drawn(page, within=".picture"):
    """Map each row of the charts in a part of a page to its figures and its verdict."""
    return dict(
        page.locator(f"{within} .line").evaluate_all(
            """lines => lines.map(line => [
                line.querySelector(".name").firstChild.textContent,
                [...line.querySelectorAll(".figures, .badge")].map(each => each.textContent).join(" "),
            ])"""
        )
    )


def clipped(page, selector):
    return page.evaluate(CLIPPED, selector)


def is_in_view(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["y"] >= 0 and box["y"] + min(box["height"], 40) <= page.viewport_size["height"]
