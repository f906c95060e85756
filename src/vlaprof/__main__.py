"""The `vlaprof` command."""

import atexit
import gc
import os
import signal

from vlaprof.common.start import note_the_start


def main() -> None:
    note_the_start()
    # On its way out, Python would search every imported module for garbage, which is much of a quick command's time.
    atexit.register(gc.freeze)
    # Nothing has been started yet, so Ctrl-C during the imports can end the process at once, with no traceback.
    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_default:
        signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    from vlaprof.profiler.cli import app

    if is_default:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    app.main()


if __name__ == "__main__":
    main()
