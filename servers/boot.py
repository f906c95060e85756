"""Starts the server in any interpreter, run as a script.

It makes the `vlaprof` package importable and nothing else of the environment that it was installed in.
"""

import gc
import importlib.util
import sys
from pathlib import Path


def _import_own_package() -> None:
    # The path is not resolved, because in a checkout the package reaches this folder through a link.
    here = Path(__file__).absolute().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here.resolve()]
    spec = importlib.util.spec_from_file_location("vlaprof", here.parent / "__init__.py")
    assert spec and spec.loader
    sys.modules["vlaprof"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["vlaprof"])


if __name__ == "__main__":
    _import_own_package()
    if sys.argv[1:2] == ["demo-weights"]:
        from vlaprof.servers.policies.demo import seeded_weights_file

        seeded_weights_file(sys.argv[2].lower())
    elif sys.argv[1:2] == ["reference"]:
        from vlaprof.servers.reference.building import build_for_the_profiler

        build_for_the_profiler(sys.argv[2], Path(sys.argv[3]), small=sys.argv[4] == "small")
    else:
        # The server's own objects live as long as it does, so no collection, ours or the policy's, need walk them.
        gc.disable()
        from vlaprof.servers.app import main

        gc.collect()
        gc.freeze()
        gc.enable()
        main()
