"""What a route asks of its caller, by the type of a parameter."""

from collections.abc import Awaitable, Callable
from typing import Annotated

from fastapi import Depends, Request
from starlette.requests import HTTPConnection

from gridrun.server.installation import Installation
from gridrun.server.people.user import User
from gridrun.spec.errors import Forbidden


def site_of(request: HTTPConnection) -> Installation:
    site: Installation = request.app.state.site
    return site


def token_of(request: HTTPConnection) -> str:
    if "grid.token" not in request.scope:
        raise Forbidden("This route is for agents.")
    return str(request.scope["grid.token"])


async def _site(request: Request) -> Installation:
    return site_of(request)


def _user(check: Callable[[User], None]) -> Callable[[Request], Awaitable[User]]:
    async def checked(request: Request) -> User:
        user: User = request.scope["grid.user"]
        check(user)
        return user

    return checked


Site = Annotated[Installation, Depends(_site)]
Viewer = Annotated[User, Depends(_user(lambda user: None))]  # anybody who is signed in
Member = Annotated[User, Depends(_user(User.must_be_member))]
Admin = Annotated[User, Depends(_user(User.must_be_admin))]
Operator = Annotated[User, Depends(_user(User.must_be_operator))]
