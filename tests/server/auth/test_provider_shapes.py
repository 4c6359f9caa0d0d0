"""Tokens in the shapes that well-known providers issue, under the settings in docs/sso.md."""

import asyncio
import threading
import time
from contextlib import AsyncExitStack

import httpx
import pytest
from joserfc import jwk

from gateway.core.errors import Forbidden, Unauthenticated
from gateway.core.identity import Principal, Role
from gateway.server.auth.attempts import Attempt
from gateway.server.auth.oidc.config import OidcConfig
from gateway.server.auth.oidc.provider import Provider
from gateway.server.auth.oidc.service import SingleSignOn
from gateway.server.auth.people import People
from tests.support.gateway import NO_TLS, PATIENCE_S
from tests.support.openid import AUDIENCE, CLIENT_ID, account
from tests.support.record import Record

ADMIN = Principal(name="admin", role=Role.ADMIN, tenant="default")
ALICE = "alice@example.test"
VERIFIED = {"email": ALICE, "email_verified": True}
GROUPS = {"groups": ["staff"]}
OURS = "https://example.test/"
# The settings, the claims of an ID token, and those of an access token.
SHAPES = {
    "keycloak": (
        {},
        {"sub": "1", "typ": "ID", "azp": CLIENT_ID, "at_hash": "h", **VERIFIED, **GROUPS},
        {"sub": "1", "typ": "Bearer", "azp": "editor", "aud": [AUDIENCE, "account"], "nonce": "n"}
        | VERIFIED
        | GROUPS,
    ),
    "auth0": (
        {"groups_claim": f"{OURS}groups", "name_claim": ["email", f"{OURS}email"]},
        {"sub": "auth0|1", **VERIFIED, f"{OURS}groups": ["staff"]},
        {"sub": "auth0|1", "azp": "editor", "aud": [AUDIENCE, f"{OURS}userinfo"]}
        | {f"{OURS}email": "Alice@example.test", f"{OURS}email_verified": True}
        | {f"{OURS}groups": ["staff"]},
    ),
    "okta": (
        {"subject_claim": ["uid", "sub"]},
        {"sub": "00u1", "ver": 1, "at_hash": "h", **VERIFIED, **GROUPS},
        {"sub": ALICE, "uid": "00u1", "cid": "editor", "scp": ["openid"], **VERIFIED, **GROUPS},
    ),
    "entra": (
        {"subject_claim": "oid", "name_claim": "preferred_username"},
        {"sub": "for-console", "oid": "1", "ver": "2.0", "preferred_username": ALICE, **GROUPS},
        {"sub": "for-api", "oid": "1", "azp": "editor", "preferred_username": ALICE, **GROUPS},
    ),
    "dex": (
        {"accept_id_tokens": True},
        {"sub": "CgEx", "at_hash": "h", "c_hash": "c", **VERIFIED, **GROUPS},
        {"sub": "CgEx", "at_hash": "h", "nonce": "n", "azp": "editor", "aud": [AUDIENCE, "editor"]}
        | VERIFIED
        | GROUPS,
    ),
}


@pytest.fixture
async def trusting(provider, tmp_path):
    """Single sign-on on a real database, with these settings."""
    async with AsyncExitStack() as stack:
        database = await stack.enter_async_context(Record(tmp_path).writer())

        def trusting(**settings):
            mappings = [{"groups": "staff", "role": role} for role in ("approver", "agent")]
            usual = {"client_id": CLIENT_ID, "audience": AUDIENCE, "mappings": mappings}
            config = OidcConfig(issuer=provider.issuer, **usual, **settings)
            fetcher = Provider(config, httpx.AsyncClient(trust_env=False, verify=NO_TLS))
            stack.push_async_callback(fetcher.aclose)
            return SingleSignOn(config, "http://localhost", fetcher, trusting.people, database)

        trusting.people = People(database)
        yield trusting


@pytest.fixture(scope="module")
def rsa():
    extras = {"use": "sig", "x5t": "t", "x5c": ["MIIC"], "issuer": "https://id.example.test"}
    return jwk.RSAKey.generate_key(2048, extras, auto_kid=True)


async def signed_in(sso, provider, claims):
    attempt = Attempt.begin("")
    back = provider.authorize(await sso.flow.authorization_url(attempt), claims)
    return (await sso.sign_in(attempt, httpx.URL(back).params))[0]


async def name_of(sso, token):
    return (await sso.bearer(token, at_mcp=True)).name


@pytest.mark.parametrize("shape", SHAPES)
async def test_an_agent_and_its_person_are_one(provider, trusting, rsa, monkeypatch, shape):
    settings, in_id_token, in_access_token = SHAPES[shape]
    monkeypatch.setattr(provider, "keys", [*provider.keys, rsa])
    sso = trusting(**settings)
    token = provider.token(in_access_token, key=rsa, header={"alg": "RS256", "typ": "JWT"})
    agent = await sso.bearer(token, at_mcp=True)
    person = await signed_in(sso, provider, in_id_token)
    assert (agent.role, agent.acts_for) == ("agent", ALICE)
    assert (person.role, person.name, person.token_id) == ("approver", ALICE, agent.token_id)


async def test_id_tokens_pass_only_if_asked_for_and_never_the_consoles(provider, trusting):
    as_dex_sends = SHAPES["dex"][2]
    with pytest.raises(Unauthenticated, match=r"oidc\.accept_id_tokens"):
        await name_of(trusting(), provider.token(as_dex_sends))
    sso = trusting(accept_id_tokens=True)
    for claims in ({"aud": [AUDIENCE, CLIENT_ID]}, {"typ": "Refresh"}, {"aud": "editor"}):
        with pytest.raises(Unauthenticated):
            await name_of(sso, provider.token(as_dex_sends, **claims))


async def test_groups_that_did_not_fit_in_the_token_are_named_as_the_cause(provider, trusting):
    overflowing = account(_claim_names={"groups": "src1"}) | {"groups": None}
    with pytest.raises(Forbidden, match="too many groups"):
        await name_of(trusting(), provider.token(overflowing))


async def test_an_address_under_another_claims_name_must_be_verified_too(provider, trusting):
    sso, claimed = trusting(name_claim=f"{OURS}email"), {f"{OURS}email": ALICE}
    with pytest.raises(Forbidden, match="email address is verified"):
        await name_of(sso, provider.token(account("staff") | claimed))


async def test_a_username_cannot_take_the_name_of_a_verified_address(provider, trusting):
    sso = trusting(name_claim=["email", "preferred_username"])
    impostor = account("staff", email=None, preferred_username=ALICE)
    assert (await name_of(sso, provider.token(impostor))).startswith(f"{ALICE}-")
    assert await name_of(sso, provider.token(account("staff", email=ALICE))) == ALICE


@pytest.mark.parametrize("release", [False, True])
async def test_no_earlier_token_outlives_a_revocation(provider, trusting, release):
    sso, person = trusting(), account("staff")
    name = await name_of(sso, provider.token(person))
    from_a_fast_clock = provider.token(person, iat=time.time() + 20)
    renamed = provider.token(person, email="renamed@example.test")
    await trusting.people.revoke(ADMIN, name, release=release)
    trusting.people.forget_cached()
    for token in (from_a_fast_clock, renamed):
        with pytest.raises(Unauthenticated, match="has revoked"):
            await name_of(sso, token)
    again = await signed_in(sso, provider, person | {"email": "renamed@example.test"})
    assert again.name == ("renamed@example.test" if release else name)
    assert (await signed_in(sso, provider, person)).name == again.name


async def test_made_up_codes_reach_the_provider_a_few_at_a_time(provider, trusting, monkeypatch):
    sso, answer, under_way, most = trusting(), provider.answer, [], [0]

    def slowly(path, form):
        under_way.append(path)
        most[0] = max(most[0], under_way.count("/token"))
        time.sleep(0.02)
        under_way.remove(path)
        return answer(path, form)

    monkeypatch.setattr(provider, "answer", slowly)
    made_up = {"code": "made-up", "iss": provider.issuer}
    tries = (sso.sign_in(Attempt.begin(""), made_up) for _ in range(12))
    refusals = await asyncio.gather(*tries, return_exceptions=True)
    assert {type(each) for each in refusals} == {Unauthenticated}
    assert most[0] <= 4


async def test_a_sign_in_passes_a_flood_of_made_up_codes(provider, trusting, monkeypatch):
    sso, answer, flood_may_end = trusting(), provider.answer, threading.Event()
    made_up = {"code": "made-up", "iss": provider.issuer}
    sources = [f"192.0.2.{number}" for number in range(5)]
    for source in sources * 6:  # This also uses up the allowance for fetching keys.
        with pytest.raises(Unauthenticated):
            await sso.sign_in(Attempt.begin(""), made_up, source)

    def stalling(path, form):
        if form.get("code") == "made-up":
            flood_may_end.wait(PATIENCE_S)
        return answer(path, form)

    monkeypatch.setattr(provider, "answer", stalling)
    tries = [sso.sign_in(Attempt.begin(""), made_up, source) for source in sources * 6]
    flood = asyncio.gather(*tries, return_exceptions=True)
    await asyncio.sleep(0.05)
    try:
        person = await signed_in(sso, provider, {"sub": "a", "groups": ["staff"], **VERIFIED})
        assert person.name == ALICE and not flood.done()
    finally:
        flood_may_end.set()
    assert {type(each) for each in await flood} == {Unauthenticated}
