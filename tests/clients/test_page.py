"""The page at `/`, in headless Chromium, against a tiny MoE model that can be made to say chosen things."""

import json
import random
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from server_process import serve

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures" / "models"
NAME = '<img src=x onerror="window.broken=1">{a="b"} 1\\'
THOUGHT = "</details><script>window.broken=1</script>"
ANSWER = '<img src=x onerror="window.broken=1">\n\ndata: [DONE]\n\n<a href="javascript:1">é &amp; **狐**</a>'
MARKDOWN = """## Plan

3. *one* `a<b`
4. [two](https://a.example/?b=1&c=2) [three](javascript:alert(1)) ![four](https://a.example/4.png)

| left | right |
|---|--:|
| ~~x~~ | 1 |

```html
<script>window.broken=1</script> **kept**
"""
SCRIPT = (f"<think>{THOUGHT}", f"</think>{ANSWER}", MARKDOWN)
TEMPLATE = "{# <think></think> #}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
FIRST_SCRIPTED_TOKEN = 313

# The bias puts the two tokens ahead of all others, and the penalty makes the first give way to the second.
SAY_THE_SCRIPT = {
    "logit_bias": {FIRST_SCRIPTED_TOKEN: 100, FIRST_SCRIPTED_TOKEN + 1: 75},
    "repetition_penalty": 2,
    "temperature": 0,
    "max_tokens": 2,
}
SAY_MARKDOWN = {"logit_bias": {FIRST_SCRIPTED_TOKEN + 2: 100}, "temperature": 0, "max_tokens": 1}
GO_ON_AND_ON = {"ignore_eos": True, "max_tokens": 100_000, "logit_bias": {70: 100}}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def scripted_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tokenizer = json.loads((FIXTURES / "qwen3" / "tokenizer.json").read_text())
    for token, content in enumerate(SCRIPT, FIRST_SCRIPTED_TOKEN):
        last = tokenizer["added_tokens"][-1]
        tokenizer["added_tokens"].append(last | {"id": token, "content": content, "special": False})
    config = json.loads((FIXTURES / "qwen3-moe" / "config.json").read_text())
    config |= {"vocab_size": FIRST_SCRIPTED_TOKEN + len(SCRIPT), "max_position_embeddings": 1 << 17}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return [str(folder), "--load-format", "dummy", "--threads", "1", "--served-model-name", NAME]


@pytest.fixture(scope="module")
def moe_url(scripted_model):
    with serve(*scripted_model) as running:
        yield running.url


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium")
    assert program, "Chromium is missing: run `sh scripts/install_packages.sh browser`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def tab(chromium):
    """Fails the test if a script throws or the page breaks its own policy."""
    page = chromium.new_page()
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
    yield page
    page.close()
    assert faults == []


def ask(tab, question, fields):
    """Sends a message, with `fields` added to the page's request. Gives the answer's box and that request."""
    tab.unroute_all()
    tab.route(
        "**/chat/completions",
        lambda route: route.continue_(post_data=json.dumps(route.request.post_data_json | fields)),
    )
    tab.get_by_label("Message").fill(question)
    with tab.expect_response("**/chat/completions") as response:
        tab.keyboard.press("Enter")
    return tab.locator(".assistant").last, response.value.request.post_data_json


def test_what_the_model_says_and_is_called_stays_text(tab, moe_url):
    addresses = []
    tab.on("request", lambda request: addresses.append(request.url))
    tab.goto(moe_url)
    answer, _ = ask(tab, "<b>Hi</b>", SAY_THE_SCRIPT)
    expect(answer.locator(".note")).to_contain_text("2 tokens")

    assert answer.locator("details .reasoning").text_content() == THOUGHT
    paragraphs = ANSWER.replace("&amp;", "&").replace("**", "").split("\n\n")
    assert answer.locator(".content p").all_text_contents() == paragraphs
    assert tab.locator(".user").text_content() == "<b>Hi</b>"
    assert tab.locator("#model").text_content() == NAME
    assert tab.locator("img, a, #log b, #log script").count() == 0
    assert tab.evaluate("window.broken") is None
    assert all(address.startswith(moe_url + "/") for address in addresses)


def test_an_answer_is_markdown_that_loads_nothing(tab, moe_url):
    addresses = []
    tab.on("request", lambda request: addresses.append(request.url))
    tab.goto(moe_url)
    answer, _ = ask(tab, "Hi", SAY_MARKDOWN)
    expect(answer.locator(".note")).to_be_visible()

    expect(answer.get_by_role("heading", level=2)).to_have_text("Plan")
    expect(answer.locator("ol")).to_have_attribute("start", "3")
    assert answer.locator("li > em, li > code").all_text_contents() == ["one", "a<b"]
    links = answer.get_by_role("link").evaluate_all("links => links.map(a => [a.text, a.href, a.rel])")
    assert links == [
        ["two", "https://a.example/?b=1&c=2", "noreferrer"],
        ["four", "https://a.example/4.png", "noreferrer"],
    ]
    expect(answer.get_by_role("cell", name="1")).to_have_css("text-align", "right")
    assert answer.locator("pre code").text_content() == "<script>window.broken=1</script> **kept**\n"
    assert all(address.startswith(moe_url + "/") for address in addresses)


def test_no_text_makes_more_than_plain_elements_and_streaming_changes_nothing(tab, moe_url):
    marks = [*'()<>*`\n "', "**", "```", "\n\n", "- ", "1. ", "> ", "# ", "|a|\n|:-:|\n"]
    links = ["[a]", "![a]", "[a]: ", "[a](", "[b](https://a.example 'c')", "<img src=x>", "<script>"]
    addresses = ["javascript:1", "JaVa&#x53;cript:1", "data:,a", "/a", "//a.example", "https://a.example"]
    draw = random.Random(1)
    texts = ["".join(draw.choices(marks + links + addresses, k=30)) for _ in range(300)] + [
        "> " * 5000,
        "[" * 5000,
    ]
    tab.goto(moe_url)
    boxes = tab.evaluate(
        """texts => texts.map(text => {
            const [whole, streamed] = [0, 1].map(() => document.createElement("div"));
            showMarkdown(whole, text);
            for (const share of [0.2, 0.5, 0.8, 1]) showMarkdown(streamed, text.slice(0, share * text.length));
            const describe = made => [made.localName, made.getAttributeNames(), made.getAttribute("href")];
            return [whole.isEqualNode(streamed), [...whole.querySelectorAll("*")].map(describe)];
        })""",
        texts,
    )
    assert all(is_same for is_same, _ in boxes)
    elements = [element for _, found in boxes for element in found]
    plain = (
        "p br hr a span em strong s code pre ul ol li blockquote h1 h2 h3 h4 h5 h6 table thead tbody tr th td"
    )
    assert {"a", "table", "pre"} <= {tag for tag, _, _ in elements} <= set(plain.split())
    attributes = {name for _, names, _ in elements for name in names}
    assert attributes <= {"class", "href", "title", "target", "rel", "start", "style"}
    assert all(address.startswith(("https://", "mailto:")) for tag, _, address in elements if tag == "a")


def test_settings_are_sent_and_outlast_a_reload_with_the_chat(tab, moe_url):
    tab.goto(moe_url)
    _, request = ask(tab, "Plain", {"model": "other"})
    assert set(request) == {"model", "messages", "stream", "stream_options", "return_progress"}
    expect(tab.locator("#log .error")).to_be_visible()

    tab.get_by_role("button", name="Settings").click()
    for label, value in [("System prompt", "Be <brief>."), ("Top p", "0.5"), ("Top k", "0"), ("Seed", "7")]:
        tab.get_by_label(label).fill(value)
    answer, _ = ask(tab, "First", SAY_THE_SCRIPT)
    expect(answer.locator(".note")).to_contain_text("2 tokens")
    shown = tab.locator("#log").inner_html()

    tab.reload()
    assert tab.locator("#log").inner_html() == shown
    answer, request = ask(tab, "Second", GO_ON_AND_ON)
    assert [message["content"] for message in request["messages"]] == [
        "Be <brief>.",
        "First",
        ANSWER,
        "Second",
    ]
    assert request["messages"][0]["role"] == "system"
    assert (request["top_p"], request["top_k"], request["seed"]) == (0.5, 0, 7)

    expect(answer.locator(".content")).not_to_be_empty()
    tab.reload()
    expect(answer.locator(".note")).to_have_text("stopped")
    expect(answer.locator(".content")).not_to_be_empty()
    tab.get_by_role("button", name="New chat").click()
    tab.reload()
    expect(tab.locator("#log")).to_be_empty()


def test_the_prefix_cache_shows_for_an_answer_and_for_the_server(tab, scripted_model):
    with serve(*scripted_model) as fresh:
        tab.goto(fresh.url)
        answer, _ = ask(tab, "The red fox ran over the snow. " * 9, SAY_THE_SCRIPT)
        expect(answer.locator(".note")).to_contain_text("· 0 of ")
        answer, request = ask(tab, "And then?", SAY_THE_SCRIPT)
        expect(answer.locator(".note")).to_contain_text("cached")
        first, second = (
            fresh.post("/tokenize", messages=messages)["count"]
            for messages in (request["messages"][:1], request["messages"])
        )
        cached = first // 16 * 16
        expect(answer.locator(".note")).to_contain_text(f"{cached} of {second} prompt tokens cached")
        expect(tab.locator("#prefix-tokens")).to_have_text(f"{cached} of {first + second} prompt tokens")
        expect(tab.locator("#prefix-bar")).to_be_visible()


def test_progress_through_a_prompt_shows_until_the_first_token(tab, moe_url):
    """The test feeds the stream itself, since a tiny model has read any prompt before the next frame."""
    tab.goto(moe_url)
    tab.evaluate("""() => {
        const [stream, fetchReally] = [new TextEncoderStream(), fetch];
        const writer = stream.writable.getWriter();
        window.feed = chunk => { writer.write(`data: ${JSON.stringify(chunk)}\\n\\n`) };
        window.fetch = async (path, options) =>
            options?.body ? new Response(stream.readable) : fetchReally(path, options);
    }""")
    tab.get_by_label("Message").fill("Hi")
    tab.keyboard.press("Enter")
    progress = {"total": 4000, "cache": 1000, "processed": 2000, "time_ms": 3000}
    tab.evaluate(
        "chunk => feed(chunk)", {"choices": [{"delta": {"content": None}}], "prompt_progress": progress}
    )
    expect(tab.locator(".note")).to_have_text(
        "reading the prompt: 2,000 of 4,000 tokens · 1,000 cached · 6 s left"
    )
    expect(tab.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "2000")
    tab.evaluate("chunk => feed(chunk)", {"choices": [{"delta": {"content": "Yes"}}]})
    expect(tab.locator(".content")).to_have_text("Yes")
    expect(tab.get_by_role("progressbar")).to_be_hidden()


def test_the_browser_itself_refuses_markup_and_other_servers(chromium, moe_url):
    with serve(str(FIXTURES / "qwen3"), "--allowed-origins", "*") as other, chromium.new_page() as page:
        page.goto(moe_url)
        markup = "() => { try { document.body.innerHTML = '<p>' } catch (error) { return error.message } }"
        assert "TrustedHTML" in page.evaluate(markup)
        fetching = "url => fetch(url + '/health').then(() => 'reached', () => 'refused')"
        assert [page.evaluate(fetching, url) for url in (moe_url, other.url)] == ["reached", "refused"]


def test_an_answer_streams_until_it_is_stopped_and_is_remembered(tab, moe_url):
    tab.goto(moe_url)
    answer, _ = ask(tab, "Go", GO_ON_AND_ON)
    expect(answer.locator(".content")).not_to_be_empty()
    expect(tab.locator("#requests")).to_contain_text("1 running")
    expect(tab.locator("#output-rate")).not_to_have_text("0")
    expect(tab.locator("#cache-bar")).to_be_visible()

    tab.get_by_role("button", name="Stop").click()
    expect(answer.locator(".note")).to_have_text("stopped")
    expect(tab.locator("#requests")).to_contain_text("0 running")
    expect(tab.locator("#cache-bar")).to_be_hidden()
    said = answer.locator(".content").text_content()
    _, request = ask(tab, "More", {"max_tokens": 0})
    assert [message["content"] for message in request["messages"]] == ["Go", said, "More"]


def test_an_error_is_shown_and_leaves_no_trace_in_the_history(tab, moe_url):
    tab.goto(moe_url)
    answer, _ = ask(tab, "First", {"model": "<i>other</i>"})
    expect(answer.locator(".error")).to_contain_text('"<i>other</i>" does not exist')
    answer, request = ask(tab, "Second", SAY_THE_SCRIPT)
    assert request["messages"] == [{"role": "user", "content": "Second"}]

    expect(answer.locator(".note")).to_be_visible()
    tab.get_by_role("button", name="New chat").click()
    expect(tab.locator("#log")).to_be_empty()
    assert len(ask(tab, "Third", SAY_THE_SCRIPT)[1]["messages"]) == 1


def test_the_heat_map_and_the_mix_are_those_of_the_metrics(tab, moe_url):
    tab.goto(moe_url)
    answer, _ = ask(tab, "The red fox ran over the snow", SAY_THE_SCRIPT)
    expect(answer.locator(".note")).to_be_visible()
    lines = tab.request.get(f"{moe_url}/metrics").text().splitlines()
    first_layer = {
        int(line.split('expert="')[1].split('"')[0]): float(line.split()[-1])
        for line in lines
        if line.startswith("moraine:expert_tokens_total") and 'layer="1"' in line
    }
    load = first_layer[0] * len(first_layer) / sum(first_layer.values())

    tab.locator("#heat").hover(position={"x": 5, "y": 5})
    expect(tab.locator("#cell")).to_contain_text(f"layer 1, expert 0: {load:.2f}")
    pixels = tab.evaluate("[...heat.getContext('2d').getImageData(0, 0, heat.width, 1).data]")
    reds = pixels[::4]  # which fall as the load rises
    assert len(reds) == len(first_layer)
    assert reds[max(first_layer, key=first_layer.get)] == min(reds) < max(reds)
    expect(tab.locator("#legend")).to_contain_text("allgather 100%")


def test_a_dense_model_has_no_experts_and_a_lost_server_shows(tab):
    with serve(str(FIXTURES / "qwen3")) as dense:
        tab.goto(dense.url)
        ask(tab, "Hi", {"max_tokens": 3, "ignore_eos": True})
        expect(tab.locator("#output-total")).to_have_text("3")
        expect(tab.locator("#status")).to_have_text("live")
        expect(tab.locator("#experts")).to_be_hidden()
        expect(tab.locator("#dispatchers")).to_be_hidden()
    expect(tab.locator("#status")).to_have_text("offline")


def guess_wrongly(tab):
    """Gives the key's field, once the page has refused the guess."""
    key = tab.get_by_label("API key")
    key.fill("guess")
    key.press("Enter")
    expect(key).to_have_attribute("placeholder", "That key is wrong")
    return key


def test_a_guarded_page_asks_for_the_key_and_keeps_it_nowhere(tab, scripted_model):
    with serve(*scripted_model, "--api-key", "open sesame") as guarded:
        assert tab.goto(guarded.url).status == 401
        key = guess_wrongly(tab)
        key.fill("open sesame")
        key.press("Enter")
        answer, _ = ask(tab, "Hi", SAY_THE_SCRIPT)
        expect(answer.locator(".note")).to_contain_text("2 tokens")
        assert "sesame" not in tab.evaluate("JSON.stringify([localStorage, sessionStorage, document.cookie])")
        assert tab.url == guarded.url + "/"


def test_a_late_refusal_does_not_wipe_the_next_key(tab, scripted_model):
    tab.add_init_script("""
        const read = Response.prototype.json;
        Response.prototype.json = function () {
            return window.lateBody = new Promise(done => setTimeout(done, 500)).then(() => read.call(this));
        };""")
    with serve(*scripted_model, "--api-key", "open sesame") as guarded:
        tab.goto(guarded.url)
        key = guess_wrongly(tab)
        key.fill("open")
        tab.evaluate("lateBody")
        assert key.input_value() == "open"


def test_another_site_gets_in_only_if_it_is_allowed(chromium, moe_url):
    posting = """([url, headers]) =>
        fetch(url + "/v1/completions", {method: "POST", headers, body: '{"prompt": [1], "max_tokens": 1}'})
            .then(response => response.status, () => "refused")"""
    headers = {"Content-Type": "application/json", "Authorization": "Bearer k"}
    dense = str(FIXTURES / "qwen3")
    with (
        serve(dense, "--api-key", "k", "--allowed-origins", moe_url) as allowing,
        serve(dense) as closed,
        chromium.new_page() as page,
    ):
        page.goto(f"{moe_url}/v1/models")  # a document of that site, without the page's policy
        assert page.evaluate(posting, [allowing.url, headers]) == 200
        assert page.evaluate(posting, [closed.url, headers]) == "refused"
        assert page.evaluate(posting, [closed.url, {}]) == "refused"
        metrics = page.request.get(f"{closed.url}/metrics").text().splitlines()
        assert [line.split()[-1] for line in metrics if line.startswith("vllm:prompt_tokens_total")] == ["0"]


def test_it_fits_a_phone_and_follows_the_colour_scheme(tab, moe_url):
    tab.set_viewport_size({"width": 360, "height": 640})
    tab.goto(moe_url)
    tab.get_by_role("button", name="Settings").click()
    answer, _ = ask(tab, "W" * 200, SAY_MARKDOWN)
    expect(answer.locator(".note")).to_be_visible()
    expect(tab.get_by_role("button", name="Send")).to_be_in_viewport(ratio=1)
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    assert tab.evaluate("log.scrollWidth - log.clientWidth") == 0

    background = "getComputedStyle(document.body).backgroundColor"
    light = tab.evaluate(background)
    tab.emulate_media(color_scheme="dark")
    assert tab.evaluate(background) != light


def test_one_of_several_models_is_chosen_for_the_chat_and_the_figures(tab, scripted_model, tmp_path):
    models = [
        {"model": str(FIXTURES.parent / "pooling" / "bert-mean"), "served-model-name": "embed"}
        | {"skip-tokenizer-init": True},
        {"model": scripted_model[0], "served-model-name": [NAME, "alias"], "load-format": "dummy"},
        {"model": str(FIXTURES / "qwen3"), "served-model-name": "dense"},
    ]
    config = tmp_path / "models.yaml"
    config.write_text(json.dumps({"threads": 1, "max-loaded-models": 2, "models": models}))
    with serve(f"--config={config}") as server:
        tab.goto(server.url)
        choice = tab.get_by_label("Model", exact=True)
        expect(choice.locator("option")).to_have_text(["embed", NAME, "alias", "dense"])
        answer, request = ask(tab, "Hi", SAY_THE_SCRIPT)
        assert request["model"] == NAME
        expect(answer.locator(".note")).to_contain_text("2 tokens")
        expect(tab.locator("#output-total")).to_have_text("2")
        expect(tab.locator("#experts")).to_be_visible()

        choice.select_option(label="dense")
        expect(tab.locator("#unloaded")).to_be_visible()
        expect(tab.locator("#experts")).to_be_hidden()
        _, request = ask(tab, "Hi", {"max_tokens": 5, "ignore_eos": True})
        assert request["model"] == "dense"
        expect(tab.locator("#output-total")).to_have_text("5")
        expect(tab.locator("#unloaded")).to_be_hidden()

        choice.select_option(label="alias")
        tab.reload()
        expect(choice).to_have_value("alias")
        expect(tab.locator("#output-total")).to_have_text("2")
        choice.select_option(label="embed")
        expect(tab.get_by_label("Message")).to_be_disabled()
        assert tab.evaluate("window.broken") is None
