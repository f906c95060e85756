"""Finds what can be found wrong with the settings of `attach` before anything is started or sent."""

import shlex
from typing import NamedTuple

import psutil

from vlaprof.common.errors import InputError
from vlaprof.common.folders import expand_home
from vlaprof.common.messages import message
from vlaprof.loadgen.apis.base import Api
from vlaprof.loadgen.apis.registry import open_api
from vlaprof.profiler.measure.processes import foreign_process
from vlaprof.profiler.measure.server import protocol_of
from vlaprof.profiler.measure.sources.observations import check_the_data
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols.layout import Layout
from vlaprof.protocols.protocol import Protocol

_SHELL_SYNTAX = {"&&", "||", ";", "|", "&", ">", ">>", "2>&1"}


class Attachment(NamedTuple):
    api: Api
    protocol: Protocol
    command: list[str] | None
    """The one that launches the server, if it is not running yet."""


def check_attach(spec: Spec) -> Attachment:
    api = open_api(str(spec.api), str(spec.url), spec.options)
    protocol = protocol_of(spec)
    host = api.endpoint.host
    if (spec.launch or spec.pid or spec.device != "auto") and not foreign_process.is_this_machine(host):
        raise InputError(
            message(
                "{--launch}, {--pid} and {--device} are for a server on this machine, and {host} is not.", host=host
            )
        )
    if spec.pid:
        _require_the_servers_process(spec.pid, api.endpoint.port)
    if spec.link and api.endpoint.scheme != api.schemes[0]:
        raise InputError(
            message("{--link} cannot pass on TLS. Use the server's {scheme}:// address.", scheme=api.schemes[0])
        )
    if api.serves_one_client and spec.robots not in (None, 1):
        raise InputError(message("This server serves one robot at a time, so it cannot take {--robots}."))
    # Mistakes in these are found before a long load.
    check_the_data(protocol)
    if protocol.cameras is not None and protocol.layout:
        Layout(protocol)
    return Attachment(api, protocol, None if spec.launch is None else _split(spec.launch))


def _require_the_servers_process(pid: int, port: int) -> None:
    if not psutil.pid_exists(pid):
        raise InputError(f"There is no process {pid}. Find the server's with `ss -ltnp`.")
    if not foreign_process.may_serve(pid, port):
        raise InputError(
            f"Neither process {pid} nor a child of it listens on port {port}, so its memory would not be "
            "the server's. Find the right one with `ss -ltnp`."
        )


def _split(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(message("{--launch} cannot be split into words: {cause}.", cause=error)) from error
    syntax = _SHELL_SYNTAX.intersection(words)
    if syntax:
        raise InputError(
            message("{--launch} runs without a shell, so '{word}' means nothing. Use sh -c '...'.", word=min(syntax))
        )
    words = [str(expand_home(word)) if word.startswith("~/") else word for word in words]
    variable, equals, _ = words[0].partition("=")
    if equals and variable.isidentifier():
        # Server commands are often written with variables in front.
        return ["env", *words]
    return words
