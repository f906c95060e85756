"""The folder that a service's jobs may run things from.

Running a policy runs its code, so every path must lie under the operator's folder.
"""

import re
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.common.messages import message
from vlaprof.common.validation import suggest
from vlaprof.profiler.record.scoring import load_scoring
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols.protocol_file import load_protocol, preset_names

_LEAVES_THE_FOLDER = re.compile(r"://|(^|[\s=,;:\"'\[(])(/|~(?!\d[^\s/]*(?:\s|$))|\.\.(?!\.))|/\.\.(?!\.)")
_SIGN_BETWEEN_WORDS = re.compile(r"(?<![\w-])(\w+) +(?:/ +(?=\w)|~ +(?=\d))")
"""As in "push left / right" and "about ~ 5 cm". After a flag, as in "--root / now", it is a path."""
_POLICY_FILE = re.compile(r"(?P<file>.+\.py)(?P<function>:\w+)?")


class PolicyFolder:
    def __init__(self, folder: Path | None, python: str | None) -> None:
        if folder and not folder.is_dir():
            raise InputError(f"--policies is {folder}, which is not a folder.")
        self.folder = folder.resolve() if folder else None
        self._python = python

    def confine(self, spec: Spec) -> Spec:
        """A copy whose paths are inside the folder. Raises InputError for whatever is wrong before it is run."""
        policy, python = self._policy(str(spec.policy))
        protocol = self._protocol(spec)
        episodes = str(self._inside(spec.episodes)) if spec.episodes else None
        scoring = self._inside(spec.scoring) if spec.scoring else None
        # These are loaded only so that a bad file is refused now.
        load_protocol(protocol)
        load_scoring(scoring)
        for name, value in spec.options.items():
            if _LEAVES_THE_FOLDER.search(_SIGN_BETWEEN_WORDS.sub(r"\1 ", value)):
                raise InputError(f"The option '{name}' holds a URL or a path that leaves the policies folder.")
        return spec.changed(
            policy=policy,
            name=spec.name or self._name_of_a_linked_file(str(spec.policy)),
            python=python,
            episodes=episodes,
            protocol=protocol,
            scoring=str(scoring) if scoring else None,
            checkpoint=[str(self._inside(each)) for each in spec.checkpoint],
        )

    def _protocol(self, spec: Spec) -> str | None:
        protocol = spec.protocol
        if isinstance(protocol, dict):
            raise InputError(message("A job's {--protocol} is a preset, or a file in the policies folder."))
        if protocol is None or protocol in preset_names():
            return protocol
        if "." not in protocol:
            raise InputError(f"There is no preset '{protocol}'{suggest(protocol, preset_names())}.")
        # Its frames and episodes are beside the file itself, and not beside a link to it.
        return str(self._inside(protocol).resolve())

    def _policy(self, named: str) -> tuple[str, str | None]:
        """The policy, and its interpreter."""
        if named == "demo":
            return named, None
        match = _POLICY_FILE.fullmatch(named)
        if match:
            # Its imports are beside the file itself, and not beside a link to it.
            path = self._inside(match["file"]).resolve()
            function = match["function"] or ""
            is_a_policy = path.is_file() and path.suffix == ".py"
        else:
            path = self._inside(named)
            function = ""
            is_a_policy = path.is_dir()
        if not is_a_policy:
            raise InputError(f"'{named}' is neither a .py file nor a checkpoint's folder.")
        return f"{path}{function}", self._interpreter_for(path.resolve())

    def _name_of_a_linked_file(self, policy: str) -> str | None:
        match = _POLICY_FILE.fullmatch(policy)
        if match and self._inside(match["file"]).is_symlink():
            return Path(match["file"]).stem
        return None

    def _interpreter_for(self, policy: Path) -> str | None:
        """The nearest .venv at or above the policy, or else the operator's interpreter."""
        assert self.folder
        for above in (policy, *policy.parents):
            environment = above / ".venv"
            if above.is_relative_to(self.folder) and environment.is_dir():
                return str(environment)
        return self._python

    def _inside(self, name: str) -> Path:
        if not self.folder:
            raise InputError("This service runs only the demo and the presets. Its operator can pass --policies.")
        named = self.folder / name
        target = target_inside(named, self.folder)
        # A path that is missing and one that is outside get one message, so that nobody learns what exists outside.
        if target is None:
            raise InputError(f"'{name}' is not in the service's policies folder.")
        # A link keeps its name, by which a policy may tell the format, or find the files beside it.
        return named if _stays_inside(named, self.folder) else target


def target_inside(path: Path, folder: Path) -> Path | None:
    """Where the path leads. None if that is missing, hidden or outside the folder, which must be resolved."""
    try:
        target = path.resolve(strict=True)
    # A loop of links raises RuntimeError.
    except (OSError, RuntimeError, ValueError):
        return None
    return target if _is_visibly_under(target, folder) else None


def _is_visibly_under(path: Path, folder: Path) -> bool:
    """By its name alone, in which `..` counts as hidden."""
    return path.is_relative_to(folder) and not any(part.startswith(".") for part in path.relative_to(folder).parts)


def _stays_inside(path: Path, folder: Path) -> bool:
    """Whether each folder on the way is inside too, since code and weights are looked for beside a path."""
    if not _is_visibly_under(path, folder):
        return False
    return all(target_inside(folder / above, folder) for above in path.relative_to(folder).parents)
