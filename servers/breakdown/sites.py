"""Finds the modules and methods that a request calls, and the attributes at which they can be wrapped."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, FrameType, MethodType
from typing import Any, Literal

from vlaprof.servers.breakdown.naming import Named, Names, attributes_of, child_path, is_module, parent_path


@dataclass(frozen=True)
class Site:
    """An attribute through which a part is called."""

    holder: object
    attribute: str
    path: str
    kind: Literal["module", "method"]


class SiteFinder:
    def __init__(self, names: Names) -> None:
        self.compiled_paths: set[str] = set()
        self._names = names
        self._called: dict[tuple[int, str], Any] = {}
        """The first argument of each function that was called, by its id and the function's name."""

    @contextmanager
    def watching_calls(self) -> Iterator[None]:
        """This uses a profile function, because torch's hooks would miss `.forward()` and other methods."""
        compiled_frame: FrameType | None = None
        called = self._called

        def watch(frame: FrameType, event: str, _: object) -> None:
            nonlocal compiled_frame
            # Wrapping anything that runs inside compiled code would make it compile again.
            if compiled_frame is not None:
                if event == "return" and frame is compiled_frame:
                    compiled_frame = None
                return
            if event != "call":
                return
            code = frame.f_code
            if _enters_compiled_code(code):
                compiled_frame = frame
            elif code.co_argcount:
                first_argument = frame.f_locals.get(code.co_varnames[0])
                called[id(first_argument), code.co_name] = first_argument

        previous = sys.getprofile()
        sys.setprofile(watch)
        try:
            yield
        finally:
            sys.setprofile(previous)

    def sites(self) -> list[Site]:
        self._name_outside_modules()
        found = {(id(site.holder), site.attribute): site for site in self._called_sites()}
        for named in self._names.by_id.values():
            for attribute, value in attributes_of(named.thing).items():
                if inspect.isfunction(value) and hasattr(value, "_torchdynamo_orig_callable"):
                    site = _compiled_site(named, attribute)
                    found[id(named.thing), attribute] = site
                    self.compiled_paths.add(site.path)
                elif type(value) is MethodType:
                    # A method that was kept under another name is timed as the original.
                    original = found.get((id(value.__self__), getattr(value, "__name__", "")))
                    if original:
                        found[id(named.thing), attribute] = Site(named.thing, attribute, original.path, original.kind)
        return list(found.values())

    def _called_sites(self) -> Iterator[Site]:
        """Only the methods of the policy, of modules and of objects that hold modules are timed."""
        paths_holding_modules = {parent_path(module.path) for module in self._names.modules()}
        for (identity, function_name), thing in self._called.items():
            named = self._names.by_id.get(identity)
            if named is None:
                continue
            if not (is_module(thing) or thing is self._names.policy or named.path in paths_holding_modules):
                continue
            if is_module(thing) and function_name in ("forward", "_call_impl"):
                yield Site(thing, "forward", named.path or "forward", "module")
            elif _is_users_method(thing, function_name):
                yield Site(thing, function_name, child_path(named.path, function_name), "method")

    def _name_outside_modules(self) -> None:
        """Names the modules that the policy reaches through a global or a closure."""
        names = self._names
        unnamed = {
            id(thing): thing for thing in self._called.values() if is_module(thing) and id(thing) not in names.by_id
        }
        if not unnamed:
            return
        names.add(_modules_in_scope_of_infer(names.policy))
        # The largest goes first, so that the modules inside it are named under it.
        for module in sorted(unnamed.values(), key=lambda each: -len(list(each.modules()))):
            if id(module) not in names.by_id and list(module.parameters()):
                names.add({type(module).__name__: module})


def _enters_compiled_code(code: CodeType) -> bool:
    return code.co_filename.endswith("_dynamo/eval_frame.py") and code.co_name in ("_fn", "compile_wrapper")


def _compiled_site(holder: Named, attribute: str) -> Site:
    if attribute in ("forward", "_compiled_call_impl"):
        return Site(holder.thing, attribute, holder.path or "forward", "module")
    return Site(holder.thing, attribute, child_path(holder.path, attribute), "method")


def _modules_in_scope_of_infer(policy: Any) -> dict[str, Any]:
    infer = inspect.unwrap(getattr(policy.infer, "__func__", policy.infer))
    if not inspect.isfunction(infer):
        return {}
    variables = {**infer.__globals__, **inspect.getclosurevars(infer).nonlocals}
    return {name: thing for name, thing in variables.items() if is_module(thing)}


def _is_users_method(thing: object, name: str) -> bool:
    function = inspect.getattr_static(type(thing), name, None)
    if not inspect.isfunction(function) or inspect.isgeneratorfunction(function) or name.startswith("__"):
        return False
    if is_module(thing) and (function.__module__ or "").startswith("torch."):
        return False
    return hasattr(thing, "__dict__")
