"""A person who makes a request, and the rules for what each may do."""

from dataclasses import dataclass

from gridrun.spec.errors import Forbidden
from gridrun.spec.people import Role


@dataclass(frozen=True, kw_only=True)
class User:
    """An admin runs one team. An operator is an admin who also runs the server."""

    id: str
    name: str
    team: str
    role: Role
    is_operator: bool = False
    is_disabled: bool = False
    max_running: int | None = None
    default_cluster: str | None = None
    # Of the request, for the audit log.
    key: str | None = None
    address: str | None = None
    is_in_session: bool = False  # the key is a Session's own

    def must_be_member(self) -> None:
        if self.role == "viewer":
            raise Forbidden("A viewer can only look. Ask an admin to make you a member.")

    def must_be_admin(self) -> None:
        if self.role != "admin":
            raise Forbidden("Only an admin may do this. Ask one; `grid team` lists them.")

    def must_be_operator(self) -> None:
        if not self.is_operator:
            raise Forbidden("This concerns the whole server, so only an operator may do it.")

    def must_be(self, owner_id: str, verb: str, name: str) -> None:
        if owner_id != self.id:
            raise Forbidden(f"Only its owner may {verb} {name}.")

    def must_own(self, owner_id: str, verb: str, name: str) -> None:
        """For a thing of this user's team."""
        if owner_id != self.id and self.role != "admin":
            raise Forbidden(f"Only its owner or an admin may {verb} {name}. Ask one of them.")
