import asyncio
import base64
import json
import time

import pytest
from joserfc import jwt
from joserfc.jwk import ECKey, KeySet, OctKey

from gridrun.server.sign_on import slips, turns
from gridrun.server.sign_on.admitting import free_name, may_join
from gridrun.server.sign_on.tokens import Identity, checked_claims, verified_email
from gridrun.spec.errors import Forbidden, Throttled
from gridrun.spec.names import check_name

ISSUER = "https://id.example.org"
KEY = ECKey.generate_key(parameters={"kid": "one"})
SHARED = OctKey.generate_key(parameters={"kid": "shared"})


def claims(**changes):
    now = int(time.time())
    good = {"iss": ISSUER, "sub": "s", "aud": "grid", "nonce": "n", "iat": now, "exp": now + 600}
    return {name: value for name, value in (good | changes).items() if value is not None}


def token(key=KEY, alg="ES256", **changes):
    return jwt.encode({"alg": alg, "kid": key.kid}, claims(**changes), key)


def check(text):
    return checked_claims(text, KeySet([KEY, SHARED]), issuer=ISSUER, client_id="grid", nonce="n")


def test_a_good_token_passes():
    assert check(token())["sub"] == check(token(aud=["grid", "more"], azp="grid"))["sub"] == "s"


@pytest.mark.parametrize(
    "changes",
    [
        *({name: None} for name in claims()),
        *({name: "other"} for name in ("iss", "aud", "azp", "nonce", "exp")),
        {"iss": [ISSUER, "other"]},
        {"aud": ["grid", "other"]},
        {"exp": 1},
        {"nbf": 2**40},
        {"sub": ""},
        {"sub": 7},
        {"sub": "a\0"},
    ],
    ids=str,
)
def test_a_wrong_claim_is_refused(changes):
    with pytest.raises(Forbidden):
        check(token(**changes))


def test_only_the_providers_private_key_can_sign():
    parts = (json.dumps(part).encode() for part in ({"alg": "none", "kid": "one"}, claims()))
    unsigned = "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)
    forged = [token(ECKey.generate_key(parameters={"kid": kid})) for kid in ("one", "two")]
    for text in (unsigned, *forged, token(SHARED, "HS256"), "None", "a.b.c"):
        with pytest.raises(Forbidden):
            check(text)


def test_an_email_counts_only_when_verified():
    for flag in ({"email_verified": True}, {"email_verified": "true"}, {"xms_edov": True}):
        assert verified_email({"email": "K@example.org", **flag}) == "k@example.org"
    for flag in ({}, {"email_verified": "false"}, {"email_verified": False, "xms_edov": True}):
        assert verified_email({"email": "k@example.org", **flag}) is None
    assert verified_email({"email": "\N{KELVIN SIGN}@example.org", "email_verified": True}) is None


def test_a_domain_must_match_whole():
    assert may_join("a@example.org", "example.net, Example.org") and may_join("a@b.test", "*")
    for email in ("a@sub.example.org", "a@example.org.test", "example.org@b.test"):
        assert not may_join(email, "example.org")
    assert not may_join("a@example.org", "") and not may_join("a@", "example.org @")


@pytest.mark.parametrize(
    ("mailbox", "nickname", "name"),
    [
        ("first.last+ml", "", "first.last-ml"),
        ("123", "Zed@example.org", "zed"),
        ("123", "李", "user"),
        ("taken", "", "taken3"),
        ("a-exp1", "", "a_exp1"),
        ("_" * 50 + "x" * 90, "", "x" * 40),
    ],
)
def test_a_new_name_is_valid_and_free(mailbox, nickname, name):
    who = Identity(subject="s", email=f"{mailbox}@example.org", nickname=nickname)
    assert check_name(free_name(who, {"taken", "taken2"}), "user") == name


def test_a_slip_has_one_purpose_and_expires(monkeypatch):
    desk = slips.Slips()
    slip = desk.write("link", "a", "b")
    assert desk.read("link", slip) == ["a", "b"]
    for purpose, text in (("ticket", slip), ("link", slip[:-3]), ("link", "é"), ("link", "")):
        with pytest.raises(Forbidden, match="unknown"):
            desk.read(purpose, text)
    monkeypatch.setattr(slips, "LIFE_SECONDS", -1)
    with pytest.raises(Forbidden, match="took over"):
        desk.read("link", slip)


def test_a_flood_of_made_up_codes_waits_in_its_own_line():
    asked = []

    def fail():
        asked.append("flood")
        raise Forbidden("No.")

    async def play():
        line = turns.Turns()
        flood = [asyncio.create_task(line.take(f"2001:db8::{n}", fail)) for n in range(100)]
        await asyncio.sleep(0)
        await line.take("192.0.2.1", lambda: asked.append("person"))
        for task in flood:
            task.cancel()
        return await asyncio.gather(*flood, return_exceptions=True)

    assert sum(isinstance(end, Throttled) for end in asyncio.run(play())) == 80
    assert asked.index("person") < 10
