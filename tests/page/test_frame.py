"""The list, the inbox, the form for a new conversation, the menu, search and notifications."""

import json
import re
from pathlib import Path

import msgspec
from playwright.sync_api import expect

from hostler import protocol as ops
from hostler.testing import Fail, Shell
from page.harness import NARROW, check_axe, visit

# Headless Chromium shows no notifications, so this records them.
NOTIFICATIONS = """
window.notes = [];
window.Notification = class {
  static permission = "default";
  static requestPermission = async () => (Notification.permission = "granted");
  constructor(title, { body }) { notes.push(Object.assign(this, { title, body, open: true })); }
  close() { this.open = false; }
};
"""


def listing(page):
    return page.get_by_role("navigation", name="Conversations")


def choose(page, action):
    page.get_by_role("button", name="Conversation menu").click()
    page.get_by_role("menuitem", name=action).click()


def shown_id(page):
    return re.search(r"#/c/(\w+)", page.url)[1]


def test_the_form_keeps_its_text_through_a_failure_starts_a_worktree_and_remembers(page, site, model, home):
    (home.home / "app").symlink_to(home.workspace)
    (home.hostler_home / "config.toml").write_text('[agents.ghost]\nprotocol = "acp"\ncommand = ["no-such-agent"]\n')
    expect(page.get_by_text("No conversations yet")).to_be_visible()
    page.keyboard.press("c")
    page.get_by_label("Agent", exact=True).select_option("ghost")
    expect(page.get_by_role("alert")).to_contain_text("no-such-agent")
    workspace, prompt = page.get_by_role("combobox", name="Workspace"), page.get_by_label("Prompt")
    workspace.fill("/no/such/place")
    prompt.fill("Tidy the <b>imports</b>")
    page.get_by_label("Agent", exact=True).select_option("codex")
    page.get_by_label("Approval").select_option("auto")
    prompt.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("/no/such/place")
    expect(prompt).to_have_value("Tidy the <b>imports</b>")

    workspace.fill("~/a")
    page.get_by_role("option", name=str(home.home / "app")).wait_for()
    workspace.press("ArrowDown")
    check_axe(page)
    workspace.press("Enter")
    expect(workspace).to_have_value(str(home.home / "app"))
    workspace.fill("~/app/")
    page.get_by_label("Prompt").focus()
    page.get_by_label("Use a worktree").check()
    page.get_by_label("Set-up command").fill("touch ready")
    page.get_by_label("Trust this workspace").check()
    [chosen] = page.get_by_label("Model").select_option(index=1)
    page.get_by_role("button", name="Start").click()

    expect(page.get_by_role("heading", level=1)).to_have_text("Tidy the <b>imports</b>")
    assert site.call(ops.Wait(shown_id(page))).status == "completed"
    [info] = site.call(ops.ListConversations())
    assert (info.agent, info.approve, info.model, model.requests[0].model) == ("codex", "auto", chosen, chosen)
    assert Path(info.cwd, "ready").exists() and not (home.workspace / "ready").exists()
    expect(listing(page).get_by_role("group", name=Path(info.worktree.repository).name)).to_contain_text("Tidy the")

    visit(page, "#/new")
    page.reload()
    expect(page.get_by_label("Agent", exact=True)).to_have_value("codex")
    expect(page.get_by_label("Set-up command")).to_have_value("touch ready")
    expect(page.get_by_label("Trust this workspace")).to_be_checked()
    expect(prompt).to_have_value("")
    workspace.fill(str(home.tmp))
    expect(page.get_by_label("Trust this workspace")).not_to_be_checked()


def test_a_request_comes_first_in_the_list_and_reaches_the_inbox_the_title_and_a_notification(page, site, model):
    page.add_init_script(NOTIFICATIONS)
    page.reload()
    expect(page.get_by_text("No conversations yet")).to_be_visible()
    page.get_by_role("button", name="Notifications").click()
    page.locator(".toast").evaluate("toast => toast.getAnimations()[0].finish()")
    expect(page.locator(".toast")).to_have_count(0)
    page.evaluate("dispatchEvent(new Event('blur'))")
    asking, _ = site.create(), site.create()
    model.script(Shell("touch made"), "Made it.")
    request = site.play(asking, "Make a file").request

    expect(page).to_have_title("(1) hostler")
    expect(page.locator(".list-row-conversation")).to_contain_text(["Needs an answerMake a file", "New conversation"])
    page.keyboard.press("i")
    expect(page.get_by_role("article")).to_contain_text("touch made")
    check_axe(page)

    allow = page.get_by_role("button", name="Allow", exact=True)
    allow.dispatch_event("click", {"detail": 2})  # as when the card came under a double click
    assert [each.id for each in site.call(ops.ListRequests())] == [request]
    allow.click()
    expect(page.get_by_text("Nothing to answer")).to_be_visible()
    expect(page).to_have_title("hostler")
    expect(listing(page).get_by_role("link", name="Make a file")).to_contain_text("Finished")
    page.wait_for_function("() => notes.length > 1")
    assert page.evaluate("notes.map(({ title, body, open }) => [title, body, open])") == [
        ["Make a file", "Claude Code asks for permission: Bash", False],
        ["Make a file", "Claude Code finished: Made it.", True],
    ]

    page.evaluate("notes[1].onclick(), dispatchEvent(new Event('focus'))")
    expect(page).to_have_title("Make a file · hostler")
    expect(listing(page).get_by_role("link", name="Make a file")).to_contain_text("Idle")
    model.script("Seen at once.")
    site.play(asking, "Again")
    expect(page.get_by_text("Seen at once.")).to_be_visible()
    assert page.evaluate("notes.length") == 2
    model.script(Fail(400, "No.", repeat=True))
    site.play(asking, "Once more")
    expect(listing(page).get_by_role("link", name="Make a file")).to_contain_text("Failed")


def test_on_a_phone_search_leads_to_a_conversation_whose_menu_does_the_rest(page, site, model):
    page.set_viewport_size(NARROW)
    first = site.create("codex", worktree=True)
    model.script("The <i>pelican</i> is in the cache.")
    site.play(first, "Find the bird")
    directory = Path(site.call(ops.Show(first)).cwd)
    expect(listing(page)).to_contain_text("Find the bird")
    check_axe(page)

    page.get_by_role("link", name="Search").click()
    page.get_by_role("searchbox").fill("Pelican cache")
    hit = page.get_by_role("link", name="The <i>pelican</i> is")
    expect(hit.locator("mark")).to_be_visible()
    check_axe(page)
    hit.click()
    expect(page).to_have_url(re.compile(rf"#/c/{first}\?at=\d+"))
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("Pelican cache")
    hit.click()

    choose(page, "Model and effort")
    [chosen] = page.get_by_role("combobox", name="Model").select_option(index=1)
    check_axe(page)
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("dialog")).to_be_hidden()
    assert site.call(ops.Show(first)).model == chosen
    assert page.evaluate("document.documentElement.scrollWidth") == NARROW["width"]

    choose(page, "Archive")
    expect(listing(page)).to_contain_text("No conversations yet")
    page.get_by_role("button", name="Undo").wait_for()
    page.reload()
    page.get_by_role("link", name="Archived").click()
    page.get_by_role("link", name="Find the bird").click()
    expect(page.locator("header .state")).to_have_text("Archived")
    choose(page, "Unarchive")
    expect(page.locator("header .state")).to_be_hidden()

    (directory / "unmerged.txt").write_text("work\n")
    choose(page, "Remove")
    page.get_by_role("button", name="Remove", exact=True).click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_have_text(
        re.compile(r"^“Find the bird” has work.*unmerged.txt$", re.DOTALL)
    )
    assert directory.exists()
    page.get_by_role("button", name="Discard work and remove").click()
    expect(listing(page)).to_contain_text("No conversations yet")
    assert not directory.exists()
    visit(page, f"#/c/{first}")
    expect(page.get_by_text("No such conversation")).to_be_visible()


def test_the_keyboard_forks_hands_off_and_finds_one_of_ten_thousand_conversations(page, site):
    first = site.create("codex")
    site.play(first, "Begin")
    expect(listing(page)).to_contain_text("Begin")
    page.keyboard.press("Alt+ArrowDown")
    expect(page.get_by_role("textbox")).to_be_focused()
    page.keyboard.press("Escape")
    page.keyboard.press("?")
    page.get_by_role("dialog", name="Keyboard shortcuts").press("Escape")
    expect(page.get_by_role("main")).to_be_focused()
    page.get_by_role("button", name="Conversation menu").press("Enter")
    check_axe(page)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page).not_to_have_url(re.compile(first))
    expect(page.locator(".list-row-conversation[aria-current]")).not_to_have_attribute("href", f"#/c/{first}")
    expect(page.get_by_role("textbox")).to_be_focused()
    copy = site.call(ops.Show(shown_id(page)))
    assert (copy.origin, copy.agent) == (first, "codex")

    choose(page, "Hand off")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Conversation menu")).to_be_focused()
    choose(page, "Hand off")
    page.get_by_role("combobox", name="Agent").select_option("claude")
    page.get_by_role("button", name="Hand off").press("Enter")
    expect(page).not_to_have_url(re.compile(copy.id))
    handed = site.call(ops.Show(shown_id(page)))
    assert (handed.origin, handed.agent) == (copy.id, "claude")

    visit(page, "#/")
    info = msgspec.to_builtins(handed)
    many = [
        info | {"id": f"c{n}", "title": f"Task {n}.", "cwd": f"/p{n % 100}", "created": f"2100-01-01T00:00:00.{n:06}Z"}
        for n in range(10_000)
    ]
    lines = [{"type": "conversation.changed", "info": each, "requests": []} for each in many]

    def pad_the_list(socket):
        def forward(text):
            if "conversations.stream" in text:
                socket.send(json.dumps({"id": json.loads(text)["id"], "page": lines}))
            server.send(text)

        server = socket.connect_to_server()
        socket.on_message(forward)

    page.route_web_socket("**/api/socket", pad_the_list)
    page.reload()
    rows = page.locator(".list-row-conversation")
    expect(rows).to_have_count(20 * 8)
    page.get_by_role("group", name="p99", exact=True).get_by_role("button", name="92 more").click()
    expect(rows).to_have_count(20 * 8 + 28)
    page.keyboard.press("/")
    page.get_by_role("searchbox").fill("task 1234.")
    expect(page.get_by_role("main").get_by_role("link")).to_have_attribute("href", "#/c/c1234")
