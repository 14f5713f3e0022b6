import json
import os
import socket
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families
from selenium.webdriver.support.wait import WebDriverWait

import fktke_flwr
from tests.support import FKTKE, LABELS, call, copy_client, csv_rows, held_out, needs

TEXTS = held_out().texts


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    return copy_client(run, "east", tmp_path_factory.mktemp("elsewhere"))


@pytest.fixture(scope="module")
def http(folder):
    command = [FKTKE, "serve", folder, "--port", "0"]
    environment = os.environ | {"FKTKE_TOKEN": "s3"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
            assert url.startswith("http://127.0.0.1:")
            headers = {"Authorization": "Bearer s3"}
            with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as http:
                yield http
        finally:
            server.terminate()


@pytest.fixture
def restored(folder):
    """Put the memory back after a test that changes it."""
    memory = folder / "memory.safetensors"
    content = memory.read_bytes()
    yield
    memory.write_bytes(content)


def ask(http, texts, **options):
    response = http.post("/predict", json={"texts": texts, **options})
    return response.raise_for_status().json()["predictions"]


def test_a_copied_folder_answers_alike_by_api_cli_and_sixteen_http_callers(
    http, folder, run, shared_federation
):
    by_api = fktke_flwr.load(run / "clients" / "east").explain(TEXTS)
    by_cli = csv_rows(call("predict", folder, shared_federation / "test.csv")[1])
    with ThreadPoolExecutor(16) as pool:
        answered = pool.map(lambda at: ask(http, TEXTS[at : at + 2]), range(0, len(TEXTS), 2))
        by_http = [one for some in answered for one in some]
    assert set(by_http[0]) == {"label", "confidence"}
    for answers in (by_cli, by_http):
        assert [one["label"] for one in answers] == [one.label for one in by_api]
        confidences = [float(one["confidence"]) for one in answers]
        assert confidences == pytest.approx([one.confidence for one in by_api], abs=1e-4)


@pytest.mark.usefixtures("restored")
def test_a_changed_memory_is_served_without_a_restart(http, folder):
    def peers():
        return {peer for one in ask(http, TEXTS, explain=True) for peer in one["peers"] or []}

    assert peers() == {"north", "west"}
    call("forget", folder, "--peer", "west")
    assert peers() == {"north"}


@pytest.mark.usefixtures("restored")
def test_a_damaged_memory_is_reported_and_not_answered_from(http, folder):
    (folder / "memory.safetensors").write_bytes(b"damaged")
    for response in (http.get("/health"), http.post("/predict", json={"texts": ["Eye"]})):
        assert response.status_code == 503
        assert "is damaged" in response.json()["detail"]


@pytest.mark.parametrize("header", ["", "Bearer s", "Basic s3"])
def test_the_token_guards_predictions_but_not_health(http, header):
    headers = {"Authorization": header}
    assert http.post("/predict", json={"texts": ["Eye"]}, headers=headers).status_code == 401
    assert http.get("/health", headers=headers).json() == {"status": "ok", "client": "east"}


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 422, "Invalid JSON"),
        (b'{"text": "a"}', 422, "text"),
        (b'{"texts": "a"}', 422, "texts: Input should be a valid"),
        (b'{"texts": ["a", ""]}', 422, "text 1 is empty"),
        (b'{"texts": [' + b'"a",' * 1000 + b'"a"]}', 413, "1,000 texts"),
        (b'{"texts": [' + b"1," * 900_000 + b"1]}", 422, "texts.0"),
        (b'{"texts": [], "txets": []}', 422, "'txets' is unknown"),
        (b" " * 2_000_001, 413, "2,000,000 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_is_refused_with_its_cause(http, body, status, cause):
    response = http.post("/predict", content=body)
    assert response.status_code == status
    assert cause in response.json()["detail"]
    assert ask(http, []) == []


def test_labels_and_metrics_need_the_token_and_show_no_text(http):
    def counts():
        page = http.get("/metrics").text
        assert "Secret" not in page
        samples = (one for family in text_string_to_metric_families(page) for one in family.samples)
        return Counter({(one.name, *one.labels.values()): one.value for one in samples})

    before = counts()
    [answer, _] = ask(http, ["Mrs Secret has glaucoma"] * 2)
    http.post("/predict", content=b"{")
    change = counts() - before
    assert change["fktke_answers_total", answer["label"]] == 2
    assert change["fktke_requests_total", "200"] == change["fktke_requests_total", "422"] == 1
    assert http.get("/labels").json() == {"labels": LABELS}
    for route in ("/labels", "/metrics"):
        assert http.get(route, headers={"Authorization": ""}).status_code == 401


@pytest.mark.soak
def test_a_server_stops_quietly_though_callers_have_left_or_stall(folder):
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    body = json.dumps({"texts": [" ".join(TEXTS[:30])] * 900}).encode()
    command = [FKTKE, "serve", folder, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
            address = "127.0.0.1", int(url.rpartition(":")[2])
            for sent in (head % 100 + b"{", head % len(body) + body):
                with socket.create_connection(address) as leaving:
                    leaving.sendall(sent)
                    httpx.get(f"{url}/health", trust_env=False, timeout=60)
            with socket.create_connection(address) as stalling:
                stalling.sendall(head % 100 + b"{")
                page = httpx.get(f"{url}/metrics", trust_env=False, timeout=60).text
                server.terminate()
                assert "Traceback" not in server.communicate(timeout=60)[1]
        finally:
            server.kill()
    assert 'fktke_requests_total{status="499"} 2' in page
    assert "fktke_waiting_requests 0" in page


def test_a_caller_can_ask_for_no_answer_to_a_foreign_text(http):
    foreign = "lol who won the game last night?!"
    assert ask(http, [foreign], abstain=0.05) == [{"label": None, "confidence": None}]
    assert ask(http, [foreign])[0]["label"]


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]:1", 200), ("rebound.example", 400), ("localhost.example", 400)],
)
def test_on_loopback_only_this_machines_names_are_answered(http, host, status):
    assert http.get("/health", headers={"Host": host}).status_code == status


def test_an_outside_address_needs_a_token_or_a_proxy(folder, monkeypatch):
    outside, served = MagicMock(getsockname=lambda: ("192.0.2.1", 80)), []
    monkeypatch.setattr("socket.create_server", lambda *_, **__: outside)
    monkeypatch.setattr("uvicorn.Server.run", lambda _, listeners: served.append(listeners))
    assert "set FKTKE_TOKEN" in call("serve", folder, "--host=192.0.2.1")[0]
    assert served == []
    for guard in ("--behind-proxy", "--token=s3"):
        assert call("serve", folder, "--host=192.0.2.1", guard)[0] == 0
    assert served == [[outside]] * 2


@pytest.mark.usefixtures("restored")
def test_a_corrections_text_is_not_shown_to_callers(http, folder):
    fktke_flwr.load(folder).correct("Mrs Secret has a stiff upper lip", "birth")
    [answer] = ask(http, ["mrs secret has a stiff upper lip"], explain=True)
    assert (answer["label"], answer["source_text"]) == ("birth", "(a correction)")
    assert "Secret" not in str(answer)


def test_the_server_draws_the_lines_that_python_does(http, folder):
    for line in ({"min_confidence": 0.9}, {"abstain": 0.3}):
        served = ask(http, TEXTS, top=2, **line)
        assert [one["label"] for one in served] == fktke_flwr.load(folder).predict(TEXTS, **line)
        answered = [one for one in served if one["label"]]
        assert 0 < len(answered) < len(TEXTS)
        assert all(one["confidence"] >= one["confidence_2"] for one in answered)


@needs("chromium", "chromedriver")
def test_a_person_tries_a_text_on_the_page(http, folder, browser):
    def verdict(**typed):
        for name, text in typed.items():
            browser.find_element("id", name).clear()
            browser.find_element("id", name).send_keys(text)
        shown = browser.find_element("id", "verdict")
        before = shown.text
        browser.find_element("css selector", "button").click()
        WebDriverWait(browser, 60).until(lambda _: shown.text != before)
        return shown.text

    taught = next(
        (text, one)
        for text, one in zip(TEXTS, fktke_flwr.load(folder).explain(TEXTS), strict=True)
        if one.trace and one.trace.peers and one.confidence < 1
    )
    browser.get(str(http.base_url).replace("127.0.0.1", "localhost"))
    assert "token is missing" in verdict(text=taught[0])
    assert verdict(token="s3", line="0") == f"This is routed to {taught[1].label}."
    assert taught[1].trace.peers[0] in browser.find_element("id", "source").text
    assert len(browser.find_elements("css selector", "#labels tr")) == 3
    assert verdict(text="<img src=x onerror=alert(1)>", line="100") == "This goes to a person."
    assert not browser.find_elements("css selector", "img")
    assert http.get("/", headers={"Host": "example.org"}).status_code == 400
