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

_LEAVES_THE_FOLDER = re.compile(r"://|(^|[\s=,:\"'\[])(/|~|\.\.)|/\.\.")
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
            if _LEAVES_THE_FOLDER.search(value):
                raise InputError(f"The option '{name}' holds a URL or a path that leaves the policies folder.")
        return spec.changed(
            policy=policy,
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
        return str(self._inside(protocol))

    def _policy(self, named: str) -> tuple[str, str | None]:
        """The policy, and its interpreter."""
        if named == "demo":
            return named, None
        match = _POLICY_FILE.fullmatch(named)
        if match:
            path = self._inside(match["file"])
            function = match["function"] or ""
            is_a_policy = path.is_file() and path.suffix == ".py"
        else:
            path = self._inside(named)
            function = ""
            is_a_policy = path.is_dir()
        if not is_a_policy:
            raise InputError(f"'{named}' is neither a .py file nor a checkpoint's folder.")
        return f"{path}{function}", self._interpreter_for(path)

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
        # A path that is missing and one that is outside get one message, so that nobody learns what exists outside.
        refusal = InputError(f"'{name}' is not in the service's policies folder.")
        try:
            path = (self.folder / name).resolve(strict=True)
        except (OSError, RuntimeError, ValueError) as error:
            raise refusal from error
        if not path.is_relative_to(self.folder):
            raise refusal
        is_hidden = any(part.startswith(".") for part in path.relative_to(self.folder).parts)
        if is_hidden:
            raise refusal
        return path
