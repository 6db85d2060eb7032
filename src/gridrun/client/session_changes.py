"""Changes a Session, and waits for it. Each raises Refused, with the reason, if it falls short."""

from collections.abc import Callable

from gridrun.client.api import Client
from gridrun.client.ssh import refresh_config
from gridrun.spec.errors import Conflict, NotFound, Refused
from gridrun.spec.sessions import MachineChange, SessionView

News = Callable[[SessionView], None]


def _no_news(view: SessionView) -> None:
    pass


def settled(
    client: Client, name: str, on_news: News = _no_news, timeout: float | None = None
) -> SessionView:
    if (view := client.sessions.settled(name, timeout, on_news)) is None:
        raise NotFound(f"The Session {name} has been deleted.")
    return view


def started(client: Client, name: str) -> SessionView:
    view = settled(client, name)
    if view["state"] != "running":
        raise fell_short(name, "did not start", view)
    return view


def pause(client: Client, name: str, on_news: News = _no_news) -> SessionView:
    client.sessions.pause(name)
    view = settled(client, name, on_news)
    if view["state"] != "paused":
        raise fell_short(name, "did not pause", view)
    return view


def resume(client: Client, name: str, on_news: News = _no_news) -> SessionView:
    client.sessions.resume(name)
    view = settled(client, name, on_news)
    if view["state"] != "running":
        raise fell_short(name, "did not resume", view)
    return view


def delete(client: Client, name: str, on_news: News = _no_news) -> None:
    client.sessions.delete(name)
    if view := client.sessions.settled(name, on_news=on_news):
        raise fell_short(name, "was not deleted", view)
    refresh_config(client)


def change_machine(client: Client, name: str, change: MachineChange) -> list[str]:
    """Gives warnings."""
    if (state := client.sessions.get(name)["state"]) in ("pending", "running"):
        raise Conflict(
            f"{name} is {state}, and only a paused Session can change its machine. "
            f"Pause it first with `grid session pause {name}`."
        )
    return client.sessions.change(name, change)


def jupyter_url(client: Client, name: str) -> str:
    view = client.sessions.get(name)
    if view["jupyter_url"]:
        return view["jupyter_url"]
    me, state = client.people.me(), view["changing"] or view["state"]
    if me["name"] != view["owner"]:
        raise Refused(f"{name} is {view['owner']}'s, and only its owner can enter a Session.")
    if me["role"] == "viewer":
        raise Refused("A viewer cannot enter a Session. Ask your team's admin for another role.")
    if state != "running":
        advice = {
            "paused": f"Resume it with `grid session resume {name}`.",
            "failed": f"See `grid session logs {name}`.",
        }.get(state, "`grid session` shows when that is over.")
        raise Refused(f"{name} {_is(state)}. {advice}")
    if not view["has_jupyter"]:
        raise Refused(with_reason(f"{name} runs without JupyterLab", view))
    raise Refused(
        "The server has an address but no host name, and each Session's JupyterLab needs one. "
        "Ask an operator to set session_domain."
    )


def with_reason(sentence: str, view: SessionView) -> str:
    return ": ".join(filter(None, (sentence, view["reason"]))).removesuffix(".") + "."


def fell_short(name: str, how: str, view: SessionView) -> Refused:
    told = with_reason(f"{name} {how}, and {_is(view['state'])}", view)
    hint = f" `grid session logs {name}` shows its output." * (view["state"] == "failed")
    return Refused(told + hint)


def _is(state: str) -> str:
    return "has failed" if state == "failed" else f"is {state}"
