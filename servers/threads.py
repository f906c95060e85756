"""What the policy's own threads are doing between two requests."""

import sys
import threading

HTTP_THREAD = "vlaprof-http"


def policy_threads() -> list[threading.Thread]:
    """Call it on the thread that runs the policy."""
    current = threading.current_thread()
    return [thread for thread in threading.enumerate() if thread is not current and thread.name != HTTP_THREAD]


def busy_thread_names() -> tuple[str, ...]:
    """Those that are in the policy's code or a package's. One that waits for work is inside the standard library."""
    # Python documents this function, in spite of its name.
    frames = sys._current_frames()
    names = []
    for thread in policy_threads():
        frame = frames.get(thread.ident or 0)
        if frame is None:
            continue
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in sys.stdlib_module_names:
            names.append(thread.name)
    return tuple(names)
