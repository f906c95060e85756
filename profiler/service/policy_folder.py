"""The folder that a service's jobs may run things from.

Running a policy runs its code, so every path must lie under the operator's folder.
"""

import re
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.common.validation import suggest
from vlaprof.profiler.record.scoring import load_scoring
from vlaprof.profiler.spec.run import Spec
from vlaprof.protocols.protocol_file import load_protocol, preset_names

_LEAVES_THE_FOLDER = re.compile(r"://|(^|[\s=,:\"'\[])(/|~|\.\.)|/\.\.")


class PolicyFolder:
    def __init__(self, folder: Path | None, python: str | None) -> None:
        if folder and not folder.is_dir():
            raise InputError(f"--policies is {folder}, which is not a folder.")
        self.folder, self._python = folder.resolve() if folder else None, python

    def confine(self, spec: Spec) -> Spec:
        """With its paths inside the folder. Raises InputError for whatever can be found wrong without running it."""
        policy, python = self._policy(str(spec.policy))
        if isinstance(protocol := spec.protocol, dict):
            raise InputError("A job's --protocol is a preset, or a file in the policies folder.")
        if protocol and protocol not in preset_names():
            if "." not in protocol:
                raise InputError(f"There is no preset '{protocol}'{suggest(protocol, preset_names())}.")
            protocol = str(self._inside(protocol))
        episodes = str(self._inside(spec.episodes)) if spec.episodes else None
        scoring = self._inside(spec.scoring) if spec.scoring else None
        load_protocol(protocol)
        load_scoring(scoring)
        if outside := [key for key, value in spec.options.items() if _LEAVES_THE_FOLDER.search(value)]:
            raise InputError(f"The option '{outside[0]}' holds a URL or a path that leaves the policies folder.")
        checkpoints = [str(self._inside(each)) for each in spec.checkpoint]
        return spec.changed(
            policy=policy,
            python=python,
            episodes=episodes,
            protocol=protocol,
            scoring=scoring and str(scoring),
            checkpoint=checkpoints,
        )

    def _policy(self, named: str) -> tuple[str, str | None]:
        """The policy, and its interpreter: the nearest .venv above it, or the operator's."""
        if named == "demo":
            return named, None
        file = re.fullmatch(r"(.+\.py)(:\w+)?", named)
        path = self._inside(file[1] if file else named)
        if not (path.is_file() and path.suffix == ".py" if file else path.is_dir()):
            raise InputError(f"'{named}' is neither a .py file nor a checkpoint's folder.")
        assert self.folder
        environments = (above / ".venv" for above in (path, *path.parents) if above.is_relative_to(self.folder))
        python = next((str(environment) for environment in environments if environment.is_dir()), self._python)
        return f"{path}{(file and file[2]) or ''}", python

    def _inside(self, name: str) -> Path:
        if not self.folder:
            raise InputError("This service runs only the demo and the presets. Its operator can pass --policies.")
        # One message for both, so that nobody learns what exists outside.
        refusal = InputError(f"'{name}' is not in the service's policies folder.")
        try:
            path = (self.folder / name).resolve(strict=True)
        except (OSError, RuntimeError, ValueError) as error:
            raise refusal from error
        if not path.is_relative_to(self.folder) or any(part[0] == "." for part in path.relative_to(self.folder).parts):
            raise refusal
        return path
