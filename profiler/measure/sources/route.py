"""How requests reach the server: directly, or through an emulated link."""

from abc import ABC, abstractmethod

from vlaprof.loadgen.client import Client
from vlaprof.loadgen.link import EmulatedLink
from vlaprof.loadgen.link_settings import Link
from vlaprof.profiler.measure.server import Server


class Route(ABC):
    @abstractmethod
    def first_client(self, direct: Client) -> Client:
        """What the first robot uses, given the client that has warmed the server up."""

    @abstractmethod
    def another_client(self) -> Client: ...

    @abstractmethod
    def close(self) -> None: ...


class Direct(Route):
    def __init__(self, server: Server) -> None:
        self._server = server

    def first_client(self, direct: Client) -> Client:
        return direct

    def another_client(self) -> Client:
        return self._server.another_client(link_port=None, replaces_the_first=False)

    def close(self) -> None:
        pass


class ThroughLink(Route):
    def __init__(self, server: Server, link: Link) -> None:
        self._server = server
        self._link = EmulatedLink(link, *server.address)

    def first_client(self, direct: Client) -> Client:
        return self._server.another_client(link_port=self._link.port, replaces_the_first=True)

    def another_client(self) -> Client:
        return self._server.another_client(link_port=self._link.port, replaces_the_first=False)

    def close(self) -> None:
        self._link.close()


def open_route(server: Server, link: Link | None) -> Route:
    if link:
        return ThroughLink(server, link)
    return Direct(server)
