"""A real server on a free port of loopback, asked by an HTTP client and by Chromium."""

import io
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from tiny import TOPICS, class_folders, remarks, swatch, swatches

from srcis.server import Access, application

TOKEN = "a-token-of-some-length"


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def started(classifier, access=Access()):  # noqa: B008
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            server = uvicorn.Server(uvicorn.Config(application(classifier, access), log_config=None, ws="none"))
            (thread := threading.Thread(target=server.run, args=([listener],))).start()
            stack.callback(thread.join)
            stack.callback(setattr, server, "should_exit", True)
            address = f"http://127.0.0.1:{listener.getsockname()[1]}"
            return stack.enter_context(httpx.Client(base_url=address, trust_env=False, timeout=60))

        yield started


@pytest.fixture
def shop(new):
    new().learn(*swatches(["red", "blue"]))
    return new()


def png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def uploads(images, name="photo.png"):
    return [("files", (name, png(image))) for image in images]


def test_images_are_taught_asked_corrected_and_undone(serve, new):
    client, (images, labels) = serve(new()), swatches(["red", "blue"])
    assert "no classes yet" in client.post("/predict", files=uploads(images[:1])).text
    assert client.post("/learn", files=uploads(images), data={"labels": labels}).json()["examples"] == 16
    answers = client.post("/predict", files=uploads(images)).json()["predictions"]
    assert [(a["label"], a["confidence"]) for a in answers] == [(p.label, p.confidence) for p in new().predict(images)]
    outcome = client.post("/correct", files=uploads([images[0], swatch("green")]), data={"labels": "=1+1"}).json()
    assert (outcome["moved"], outcome["learned"]) == (1, 1)
    table = client.post("/predict?format=csv&fast=true", files=uploads([swatch("green")], "@x.png")).text
    assert table.splitlines()[1].startswith("'@x.png,'=1+1,")
    assert client.post(f"/undo?serial={outcome['serial'] - 1}").status_code == 409
    client.post(f"/undo?serial={outcome['serial']}")
    assert client.get("/classes").json() == {"memory": "memory", "inputs": "images", "classes": {"red": 8, "blue": 8}}
    assert {"/predict", "/learn", "/classes", "/health"} <= client.get("/openapi.json").json()["paths"].keys()


def test_flags_for_answering_are_not_stored(serve, new, shop):
    client = serve(new(effort=0))
    for path, colour in (("/learn", "green"), ("/correct", "white")):
        assert client.post(path, files=uploads([swatch(colour)]), data={"labels": colour}).status_code == 200
    assert shop.settings.effort == 0.8


def test_no_part_of_a_request_is_a_path(serve, new, shop, bert, tmp_path):
    swatch("red").save(file := tmp_path / "red.png")
    client, desk = serve(shop), serve(new("desk", backbone=bert, reasoner="none", features=64))
    assert client.post("/predict", files={"files": (None, str(file))}).status_code == 422
    assert "for images" in client.post("/predict", json={"texts": [str(file)]}).text
    assert client.post("/predict", content=str(file)).status_code == 415
    texts, labels = remarks(TOPICS)
    assert desk.post("/learn", json={"texts": [str(file), *texts], "labels": ["path", *labels]}).status_code == 200
    assert desk.post("/predict", json={"texts": [str(file)]}).json()["predictions"][0]["label"] == "path"
    for body in (
        {"texts": []},
        {"texts": [" "]},
        {"text": "owl"},
        ["owl"],
        {"texts": ["a", "b", "c"], "labels": [1, 2]},
    ):
        assert desk.post("/learn", json=body).status_code == 422


def test_waiting_requests_go_together_and_a_broken_one_fails_alone(serve, shop, monkeypatch):
    client, sizes, predict = serve(shop), [], shop.predict

    def slowly(items, **options):
        sizes.append(len(items))
        time.sleep(0.3)
        return predict(items, **options)

    monkeypatch.setattr(shop, "predict", slowly)
    images, labels = swatches(["red", "blue"], each=6, seed=1, spread=15)
    bodies = [*map(uploads, ([image] for image in images)), [("files", ("cut.png", png(images[0])[:200]))]]
    with ThreadPoolExecutor(13) as pool:
        *good, broken = pool.map(lambda files: client.post("/predict?fast=1", files=files), bodies)
    assert [response.json()["predictions"][0]["label"] for response in good] == labels and max(sizes) > 2
    assert broken.status_code == 422 and "cut.png" in broken.text


def test_predictions_during_lessons_see_one_whole_state(serve, new, shop, srcis, tmp_path):
    client, files = serve(shop), uploads(swatches(["red", "blue"], seed=1)[0])
    class_folders(tmp_path / "week", ["white"])

    def ask():
        return client.post("/predict?fast=1", files=files).json()["predictions"]

    seen, states = [], [ask()]
    with ThreadPoolExecutor(1) as pool:
        lesson = pool.submit(client.post, "/learn", files=uploads(swatches(["green"], 60)[0]), data={"labels": "green"})
        while not lesson.done():
            seen.append(ask())
    states.append(ask())
    assert seen and states[0] != states[1] and all(answers in states for answers in seen)
    srcis("learn", "memory", "week")
    assert client.post("/predict", files=uploads([swatch("white")])).json()["predictions"][0]["label"] == "white"


def test_other_sites_and_names_are_refused(serve, shop):
    client = serve(shop)
    lesson = {"files": uploads([swatch("green")]), "data": {"labels": "green"}}
    for headers, status in (
        ({"origin": "https://other.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "other.example", "origin": "http://other.example"}, 400),
        ({"host": "localhost.other.example"}, 400),
    ):
        assert client.post("/learn", headers=headers, **lesson).status_code == status
    assert "green" not in shop.classes
    assert client.post("/learn", headers={"origin": str(client.base_url)}, **lesson).status_code == 200


def test_any_address_but_loopback_needs_a_token(serve, shop):
    for token in (None, "", "short"):
        with pytest.raises(Exception, match="needs a token"):
            Access.of("0.0.0.0", token, [])
    client = serve(shop, Access.of("0.0.0.0", TOKEN, ["shop.example"]))
    for headers, status in (
        ({}, 401),
        ({"authorization": "Bearer x"}, 401),
        ({"authorization": f"Bearer {TOKEN}"}, 200),
    ):
        assert client.get("/classes", headers=headers | {"host": "shop.example"}).status_code == status
    assert client.get("/health").json() == {"status": "ok"} and client.post("/undo").status_code == 401


def test_limits_answer_before_the_body_has_come(serve, shop, monkeypatch):
    client = serve(shop)

    def begun(stack, length):
        line = stack.enter_context(socket.create_connection(("127.0.0.1", client.base_url.port), 10))
        head = f"POST /learn HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: {length}"
        line.sendall(f"{head}\r\n\r\n".encode())
        return line

    with ExitStack() as stack:
        assert b" 413 " in begun(stack, 10**9).recv(99)
        for _ in range(4):
            begun(stack, 10)
        time.sleep(0.2)
        assert b" 429 " in begun(stack, 10).recv(99)
        assert client.post("/predict", files=uploads([swatch("red")])).status_code == 200
    monkeypatch.setattr("srcis.server.guard.LARGEST_BODY", 1000)
    chunked = client.post("/predict", content=iter([b" " * 2000]), headers={"content-type": "application/json"})
    assert chunked.status_code == 413


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    flags = ["--disable-quic", "--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=flags) as browser:
        page, faults = browser.new_page(viewport={"width": 360, "height": 740}), []
        expect.set_options(timeout=30_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.url.startswith(("http://127.0.0.1", "blob:", "data:")) or faults.append(r.url))
        yield page
        assert not faults and page.evaluate("document.documentElement.scrollWidth") <= 360


def chosen(images):
    return [{"name": f"<b>{at}.png", "mimeType": "image/png", "buffer": png(image)} for at, image in enumerate(images)]


def test_the_page_for_photos_at_phone_width(serve, shop, page):
    page.goto(str(serve(shop).base_url))
    label = "<img src=x>green"
    page.fill("#teach-label", label)
    page.set_input_files("#teach-files", chosen(swatches(["green"], 4)[0]))
    page.click("#teach-camera")
    expect(page.locator("#video")).not_to_have_js_property("videoWidth", 0)
    page.click("#shoot")
    page.click("#close")
    expect(page.locator("#examples button")).to_have_count(5)
    page.get_by_role("button", name="Teach").click()
    expect(page.locator("#message")).to_contain_text(f"Learned 5 examples of {label}.")
    page.set_input_files("#ask-files", chosen([swatch("green", 5), swatch("white")]))
    first, second = page.locator("#answers li").all()
    expect(first.locator(".label")).to_have_text(label)
    expect(first.locator(".others button")).to_have_count(2)
    second.get_by_label("The right class").fill("white")
    second.get_by_role("button", name="Correct").click()
    expect(second.locator(".label")).to_have_text("white")
    page.click("#undo")
    expect(page.locator("#summary")).to_contain_text("3 classes")


def test_the_page_for_texts_behind_a_token(serve, new, bert, page):
    page.goto(str(serve(new(backbone=bert, reasoner="none", features=64), Access(TOKEN)).base_url))
    page.fill("#token", TOKEN)
    page.get_by_role("button", name="Open").click()
    page.select_option("#inputs", "texts")
    for count, topic in enumerate(["fruit", "birds"], 1):
        page.fill("#teach-label", topic)
        page.fill("#teach-texts", "\n".join(remarks([topic])[0]))
        page.get_by_role("button", name="Teach").click()
        expect(page.locator("#classes li")).to_have_count(count)
    page.fill("#ask-text", "my owl the wren a crow")
    page.get_by_role("button", name="Classify").click()
    expect(page.locator("#answers .label")).to_have_text("birds")
