"""A stand-in for an object, which times its methods' calls and is otherwise the object."""

import functools
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import MethodType
from typing import Any

OpenSpan = Callable[[str | None], AbstractContextManager[object]]

# Python looks these up on the class, so each is added only if the watched object's class has it.
_TIMED = ("__call__", "__next__", "__anext__", "__getitem__")
_ENTERING = ("__enter__", "__aenter__", "__iter__", "__aiter__")
_UNTIMED = (
    "__exit__", "__aexit__", "__len__", "__bool__", "__contains__", "__setitem__", "__delitem__", "__repr__", "__str__",
    "__eq__", "__hash__", "__dir__", "__reduce_ex__", "__reversed__",
)  # fmt: skip


def watched(target: Any, open_span: OpenSpan) -> Any:
    if inspect.isroutine(target):
        return _timed(target, functools.partial(open_span, None))
    timed_methods: dict[str, tuple[Any, Any]] = {}

    def get(_: object, name: str) -> Any:
        value = getattr(target, name)
        known, timed = timed_methods.get(name, (None, None))
        if timed and type(known) is type(value) and known == value:
            return timed
        if name.startswith("__") or not inspect.isroutine(value):
            return value
        if inspect.ismethod(value):
            timed = MethodType(_timed(value.__func__, functools.partial(open_span, name)), value.__self__)
        else:
            timed = _timed(value, functools.partial(open_span, name))
        timed_methods[name] = (value, timed)
        return timed

    members: dict[str, Any] = {
        "__getattribute__": get,
        "__setattr__": lambda _, name, value: setattr(target, name, value),
        "__delattr__": lambda _, name: delattr(target, name),
    }
    for name in (*_TIMED, *_ENTERING, *_UNTIMED):
        if not next((vars(each)[name] for each in type(target).__mro__ if name in vars(each)), None):
            continue
        method = functools.partial(getattr(type(target), name), target)
        if name in _TIMED:
            members[name] = _as_a_method(_timed(method, functools.partial(open_span, None)))
        elif name in _ENTERING:
            members[name] = _staying_watched(method, target)
        else:
            members[name] = _as_a_method(method)
    return type(type(target).__name__, (), members)()


def _as_a_method(function: Callable[..., Any]) -> Callable[..., Any]:
    """It must take the stand-in first, since ExitStack calls `__exit__` through the class."""
    return lambda _, /, *arguments, **keywords: function(*arguments, **keywords)


def _timed(function: Callable[..., Any], open_span: Callable[[], AbstractContextManager[object]]) -> Any:
    def call(*arguments: Any, **keywords: Any) -> Any:
        with open_span():
            return function(*arguments, **keywords)

    async def call_and_wait(*arguments: Any, **keywords: Any) -> Any:
        with open_span():
            return await function(*arguments, **keywords)

    return functools.wraps(function)(call_and_wait if inspect.iscoroutinefunction(function) else call)


def _staying_watched(method: Callable[[], Any], target: Any) -> Any:
    """`with` and `for` often give the object itself, and its calls would then go untimed."""

    def enter(stand_in: object) -> Any:
        result = method()
        return stand_in if result is target else result

    async def enter_and_wait(stand_in: object) -> Any:
        result = await method()
        return stand_in if result is target else result

    return enter_and_wait if inspect.iscoroutinefunction(method) else enter
