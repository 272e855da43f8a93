"""Which key a server gets."""

import pytest
from desk import Desk
from mock_server import in_turn, refusal, serving

from whyloop.runners import Study, run
from whyloop.runners.models.served.server import key_variable_for
from whyloop.traces import UserError

KEYS = {
    "OPENAI_API_KEY": "made-up-openai",
    "ANTHROPIC_API_KEY": "made-up-anthropic",
    "OFFICE": "made-up-office",
}


@pytest.fixture(autouse=True)
def _keys(monkeypatch):
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN", "GROQ_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    for name, key in KEYS.items():
        monkeypatch.setenv(name, key)
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "x-gateway-key: made-up-header")


def asks_by_itself(task, components, client):
    import anthropic

    anthropic.Anthropic(base_url=task.base_url, api_key="any").post(
        "/v1/messages", body={"messages": []}, cast_to=object
    )


@pytest.mark.parametrize(
    ("kind", "base_url", "settings", "sent", "cure"),
    [
        ("openai", None, {}, [], "api_key_env=NAME"),
        ("anthropic", None, {}, [], "api_key_env=NAME"),
        ("openai", None, {"api_key_env": "OFFICE"}, ["office"], "in OFFICE"),
        ("openai", "OPENAI_BASE_URL", {}, ["openai"], "in OPENAI_API_KEY"),
        ("anthropic", "OPENAI_BASE_URL", {}, [], "api_key_env=NAME"),
        ("anthropic", "ANTHROPIC_BASE_URL", {}, ["anthropic", "header"], "in ANTHROPIC_API_KEY"),
    ],
)
def test_a_server_gets_only_the_key_that_is_sent_to_it(
    store, monkeypatch, kind, base_url, settings, sent, cure
):
    with serving(in_turn(refusal(401, "No."))) as server:
        if base_url:
            monkeypatch.setenv(base_url, server.url)
        with pytest.raises(UserError, match=cure):
            run(Study(env=Desk(), models=f"{kind}:m@{server.url}", set=settings), store)
    names = ("openai", "anthropic", "office", "header")
    received = str([each.items() for each in server.headers])
    assert [name for name in names if f"made-up-{name}" in received] == sent


@pytest.mark.parametrize("agent", [None, asks_by_itself])
def test_a_gateway_gets_its_bearer_token(store, monkeypatch, agent):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "made-up-bearer")
    with serving(in_turn(refusal(401, "No."))) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
        with pytest.raises(UserError, match="in ANTHROPIC_AUTH_TOKEN"):
            run(Study(env=Desk(), models="anthropic:m", agent=agent), store)
    assert server.headers[0]["authorization"] == "Bearer made-up-bearer"
    assert "x-api-key" not in server.headers[0]


@pytest.mark.parametrize(
    ("url", "usual", "named", "variable"),
    [
        ("https://api.openai.com/v1", "OPENAI_API_KEY", None, "OPENAI_API_KEY"),
        ("http://api.openai.com/v1", "OPENAI_API_KEY", None, ""),
        ("https://api.openai.com.example/v1", "OPENAI_API_KEY", None, ""),
        ("https://api.groq.com/openai/v1", "OPENAI_API_KEY", None, "GROQ_API_KEY"),
        ("https://api.groq.com/openai/v1", "OPENAI_API_KEY", "OPENAI_API_KEY", "OPENAI_API_KEY"),
        ("https://api.anthropic.com", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"),
    ],
)
def test_a_provider_gets_its_own_key(url, usual, named, variable):
    assert key_variable_for(url, usual, named) == variable
