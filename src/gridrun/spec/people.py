"""People, their keys and what admins allow, as the API takes and gives them."""

from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

Role = Literal["admin", "member", "viewer"]
ROLES: tuple[Role, ...] = ("admin", "member", "viewer")

LOCAL_WARNING = (
    "With `local` on, every member's code runs as the server's own user. It can read the "
    "database's password, every team's data and secrets, and act as any person."
)


@dataclass(frozen=True, kw_only=True)
class NewTeam:
    name: str


@dataclass(frozen=True, kw_only=True)
class NewUser:
    name: str
    team: str | None = None  # the caller's
    role: Role = "member"
    operator: bool = False
    email: str | None = None  # with which single sign-on finds them


@dataclass(frozen=True, kw_only=True)
class UserChange:
    """None leaves a thing as it is."""

    role: Role | None = None
    operator: bool | None = None
    disabled: bool | None = None
    email: str | None = None  # empty removes it
    max_running: int | Literal["default"] | None = None


@dataclass(frozen=True, kw_only=True)
class NewKey:
    name: str = "key"
    user: str | None = None  # the caller
    expires_in: float | None = None  # seconds


@dataclass(frozen=True, kw_only=True)
class PolicyChange:
    """None leaves a thing as it is."""

    local: bool | None = None
    max_running: int | Literal["none"] | None = None
    allow_mount: str | None = None
    disallow_mount: str | None = None
    allow_url: str | None = None
    disallow_url: str | None = None


class PolicyView(TypedDict):
    local: bool
    max_running: int | None
    mounts: list[str]
    urls: list[str]


class UserView(TypedDict):
    name: str
    team: str
    role: str
    operator: bool
    disabled: bool
    email: str | None
    max_running: int | None  # their own limit, else the server's


class TeamView(TypedDict):
    name: str
    members: list[UserView]


class KeyView(TypedDict):
    id: str
    name: str
    user: str
    state: str  # active, expired or revoked
    created_at: str | None
    expires_at: str | None
    last_used_at: str | None
    key: NotRequired[str]  # only when it is made


class AuditEntry(TypedDict):
    id: int
    at: str | None
    team: str | None  # None for what concerns the whole server
    user: str
    key: str | None
    address: str | None
    action: str
    target: str
    detail: dict[str, object]


class ServerView(TypedDict):
    version: str
    shared: bool
