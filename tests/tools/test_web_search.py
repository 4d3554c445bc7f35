"""Each service is a fake on loopback that asks for what its documentation or SDK sends."""

import json
from urllib.parse import parse_qs, quote, urlsplit

import httpx
import pytest

from flywheel_core.model.errors import ToolError
from flywheel_core.tools.web import WebSearch, transfer
from tests.support.tool_bench import ToolBench
from tests.support.web_server import Page, redirect, web_server

QUERY = "a&b =é"
KEYS = {f"{n.upper()}_API_KEY": f"{n}-Key-81xQ7zz" for n in ("brave", "tavily", "exa", "firecrawl")}
HITS = [(f"Title {n}", f"https://site.example/{n}?a=b", f"Vec<T> & {n}") for n in range(1, 13)]


def rows(snippet, mark=str):
    return [{"title": title, "url": url, snippet: mark(text)} for title, url, text in HITS]


def answer(ok, body):
    return Page(json.dumps(body), "application/json") if ok else Page(status=401)


def query_of(asked):
    return {key: value[0] for key, value in parse_qs(urlsplit(asked.path).query).items()}


def searxng(asked):
    return answer(query_of(asked) == {"q": QUERY, "format": "json"}, {"results": rows("content")})


def brave(asked):
    def mark(text):
        return f"<strong>{text.replace('&', '&amp;').replace('<', '&lt;')}</strong>"

    ok = asked.headers.get("x-subscription-token") == KEYS["BRAVE_API_KEY"]
    ok &= query_of(asked) == {"q": QUERY, "count": "8"}
    return answer(ok, {"web": {"results": rows("description", mark)}})


def tavily(asked):
    ok = asked.headers.get("authorization") == f"Bearer {KEYS['TAVILY_API_KEY']}"
    ok &= json.loads(asked.body) == {"query": QUERY, "max_results": 8}
    return answer(ok, {"results": rows("content")})


def exa(asked):
    body = json.loads(asked.body)
    ok = asked.headers.get("x-api-key") == KEYS["EXA_API_KEY"]
    ok &= (body["query"], body["numResults"]) == (QUERY, 8) and "text" in body["contents"]
    return answer(ok, {"results": [*rows("text"), {"title": None, "url": "https://x.example"}]})


def firecrawl(asked):
    ok = asked.headers.get("authorization") == f"Bearer {KEYS['FIRECRAWL_API_KEY']}"
    ok &= json.loads(asked.body) == {"query": QUERY, "limit": 8}
    return answer(ok, {"success": True, "data": {"web": rows("description")}})


def duckduckgo(asked):
    assert parse_qs(asked.body.decode()) == {"q": [QUERY]}
    return Page(
        "".join(
            f'<div class="result"><h2><a class="result__a" href="//duckduckgo.com/l/?uddg='
            f'{quote(url, safe="")}&amp;rut=1">{title}</a></h2><a class="result__snippet">'
            f"<b>{text.replace('&', '&amp;').replace('<', '&lt;')}</b></a></div>"
            for title, url, text in [("Buy", "https://duckduckgo.com/y.js?ad=1", ""), *HITS]
        )
    )


@pytest.fixture
def services(monkeypatch):
    """Whatever host is asked for, the request goes to this server, as /HOST/PATH."""

    class Rerouted(httpx.AsyncHTTPTransport):
        async def handle_async_request(self, request):
            assert request.url.scheme == "https"
            request.url = httpx.URL(
                f"{server.url}/{request.url.host}{request.url.raw_path.decode()}"
            )
            return await super().handle_async_request(request)

    def client(*_):
        return httpx.AsyncClient(transport=Rerouted(verify=False), trust_env=False)

    monkeypatch.setattr(transfer, "open_client", client)
    with web_server() as server:
        server.pages |= {
            "/searx.example/base/search": searxng,
            "/api.search.brave.com/res/v1/web/search": brave,
            "/api.tavily.com/search": tavily,
            "/api.exa.ai/search": exa,
            "/api.firecrawl.dev/v2/search": firecrawl,
            "/html.duckduckgo.com/html/": duckduckgo,
        }
        yield server


@pytest.fixture
def search(project, home, services):
    async def run(provider, env, query=QUERY):
        run.bench.tools["web_search"] = WebSearch(provider, env)
        return await run.bench.text("web_search", query=query)

    run.bench = ToolBench(project, home)
    return run


@pytest.mark.parametrize("name", ["SearXNG", "Brave", "Tavily", "Exa", "Firecrawl", "DuckDuckGo"])
async def test_a_service_gives_eight_results_and_gets_only_its_own_key(search, services, name):
    text = await search(name.lower(), KEYS | {"SEARXNG_URL": "https://searx.example/base/"})
    heading, *results = text.split("\n\n")
    assert heading.startswith(f"8 results from {name}.")
    assert results == [f"{n}. " + "\n".join(hit) for n, hit in enumerate(HITS[:8], 1)]
    own = [key for key in KEYS.values() if key.startswith(name.lower())]
    assert [key for key in KEYS.values() if key in str(services.asked)] == own
    assert all(key not in search.bench.masker.mask(key) for key in own)


async def test_the_first_service_that_is_set_up_is_used(search):
    assert "SearXNG" in await search(None, KEYS | {"SEARXNG_URL": "https://searx.example/base"})
    assert "Brave" in await search(None, KEYS)
    assert "DuckDuckGo" in await search(None, {"BRAVE_API_KEY": " ", "EXA_API_KEY": "k"})


@pytest.mark.parametrize(
    ("provider", "env", "query", "words"),
    [
        ("exa", {}, QUERY, "EXA_API_KEY is not set"),
        ("exa", {"EXA_API_KEY": "a\nb"}, QUERY, "must hold a key"),
        (None, {"SEARXNG_URL": "searx.example"}, QUERY, "must hold an address"),
        (None, {"SEARXNG_URL": "https://[searx"}, QUERY, "must hold an address"),
        (None, {}, " ", "Give a query"),
    ],
)
async def test_a_mistake_sends_nothing(search, services, provider, env, query, words):
    with pytest.raises(ToolError, match=words):
        await search(provider, env, query)
    assert not services.asked


@pytest.mark.parametrize(
    ("page", "words"),
    [
        (Page(status=401), "check TAVILY_API_KEY"),
        (Page(status=429), "limiting requests"),
        (redirect("https://elsewhere.example/", 307), "follows no redirect"),
        (Page("<html>"), "not a list of results"),
        (Page('{"results": [1]}'), "not a list of results"),
        (Page('{"a":' * 100_000), "not a list of results"),
    ],
)
async def test_a_bad_answer_is_a_clear_error(search, services, page, words):
    services.pages["/api.tavily.com/search"] = page
    with pytest.raises(ToolError, match=words):
        await search("tavily", KEYS)
    assert len(services.asked) == 1


async def test_no_results(search, services):
    services.pages["/api.search.brave.com/res/v1/web/search"] = Page('{"type": "search"}')
    assert await search("brave", KEYS) == "0 results from Brave."
