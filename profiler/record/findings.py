"""What the analysis can find: each code, with its words.

Words may change freely. A record that has a code which is no longer here is shown with the words that it stored.
"""

from enum import Enum, unique


@unique
class Finding(Enum):
    SEVERAL = "{reasons}"
    NOT_REACHED = "The run did not get far enough for this check."
    CHECK_COULD_NOT_BE_MADE = "This check could not be made on these readings ({error})."

    # The run and what it was given
    FINISHED = "Every request got a valid reply."
    FAULT = "{fault}"
    NO_WEIGHT_FILES = "No weight file is known."
    WEIGHT_FILES_COUNTED = "{counted} counted, {skipped} skipped."
    WEIGHTS_ARE_A_PICKLE = "{file} is a pickle, so W includes any optimizer state or EMA copy inside it."
    MORE_PICKLES = "The same goes for {count} more."
    CAMERAS_STATED = "The cameras were stated."
    DEFAULT_CAMERAS = (
        "Nobody stated the policy's cameras, so it was sent a default ({cameras}). "
        "Image size changes latency, so give your robot's with {--protocol}."
    )
    SETTINGS_CONFIRMED = "The policy confirmed what was asked of it."
    POLICY_DID_NOT_CONFIRM = (
        "The policy did not confirm {settings}, so the record has only your word. "
        "Return what is in force from describe()."
    )
    SERVER_DID_NOT_CONFIRM = (
        "The policy did not confirm {settings}, so the record has only your word. "
        "Set them in the server's own command too."
    )
    POLICY_WARNS = "{warnings}"
    SPEEDUPS_APPLIED = "Every call used the speed-ups."
    SPEEDUP_SKIPPED = (
        "{calls} calls ran without {speedup}, because their inputs were unlike those that it was made for. "
        "The log names the part. Inputs of one shape, such as prompts padded to one length, avoid this."
    )
    ALL_FRAMES_SENT = "All {frames} frames were sent, in order."
    FRAMES_LEFT_UNSENT = "Only the first {requests} of your {frames} frames were sent. Use {--requests} {frames}."
    EPISODES_SENT = "{observations} observations from {sent} of the {episodes} episodes were sent."
    ONLY_THE_FIRST_EPISODES = (
        "They were the first ones, so L95 leaves out any slower task that is stored later. Measure again."
    )
    EPISODES_SAMPLED = "The others may be slower. To send them all, use {--requests} {requests}."
    TOO_FEW_EPISODES = (
        "It takes {least} episodes to stand for this dataset and its tasks, so L95 could leave out the slow ones. "
        "Leave out {--requests}, and vlaprof sends enough."
    )
    ALL_INSTRUCTIONS_SENT = "All {instructions} instructions were timed."
    INSTRUCTIONS_LEFT_UNSENT = (
        "Only the first {sent} of your {instructions} instructions were timed, since each lasts for an episode. "
        "Use {--requests} {requests}."
    )
    IMAGES_RESIZED = "The images of {cameras} were resized to the protocol's size."

    # The device and its other users
    RAN_ON = "The policy ran on {device}."
    PROCESS_UNKNOWN = "The server's process is unknown, so nothing shows what it runs on. On its machine, pass {--pid}."
    GPU_UNUSED = "The policy was measured on the CPU, and this machine also has {gpu}."
    ENVIRONMENT_NOT_SEEN = "The server's environment variables were not seen."
    NO_DEBUG_VARIABLE = "No debugging variable slows the runtime."
    KERNELS_BLOCK = (
        "CUDA_LAUNCH_BLOCKING is set, which makes the CPU wait for every kernel. Unset it, as a robot would."
    )
    MEMORY_NOT_CACHED = (
        "PYTORCH_NO_CUDA_MEMORY_CACHING is set, which makes torch ask the driver for every tensor. "
        "Unset it, as a robot would."
    )
    GPU_USERS_NOT_SEEN = "NVML is not available."
    GPU_WAS_QUIET = "Nothing else kept the GPU busy."
    GPU_SHARED = "Other processes kept the GPU about {percent}% busy, as {--shared-gpu} allows."
    ONE_GPU_ARRIVAL = "1 other process came onto the GPU in the run, and may have slowed it."
    GPU_ARRIVALS = "{count} other processes came onto the GPU in the run, and may have slowed it."
    IDLE_OTHERS_HOLD_MEMORY = "Other processes, such as a display, hold {gib:.2f} GiB of the GPU, and were mostly idle."
    OTHERS_HOLD_MEMORY = (
        "Other processes, such as a display, hold {gib:.2f} GiB of the GPU, and the driver does not say how busy "
        "they are."
    )
    CPU_USE_NOT_SEEN = "It takes the server's process, and half a second of requests, to see who else used the CPU."
    CPU_WAS_QUIET = "Other processes left the CPU alone."
    CPU_SHARED = "Other processes took {taken:.1f} of the {cores} cores. Stop them, and measure again."
    CLOCK_REASONS_UNKNOWN = "The driver does not say what limits the GPU's clocks."
    NOT_THROTTLED = "Neither heat nor the power brake slowed the GPU."
    THROTTLED = "The GPU was slowed by {causes} in {count} of {readings} readings. Check its cooling and power supply."

    # Where the replies came from
    NO_QUEUE_SEEN = "Neither the replies nor their timings show a queue."
    REPLIES_FOLLOW_OBSERVATIONS = "Each reply follows its own observation, so none comes from a queue."
    QUEUE_EMPTIED = "The policy answers from an action queue, so it was reset, untimed, before every request."
    QUEUE_NOT_RESET = "Most requests ran no model: the policy answers from an action queue that was not reset."
    QUEUE_OF_KNOWN_LENGTH_NOT_RESET = (
        "Most requests ran no model (only 1 in {period} did): the policy answers from an action queue that was not "
        "reset."
    )
    HOW_TO_AVOID_A_QUEUE = (
        "Have it return a fresh chunk for every request. In a policy file you can instead add a reset() that empties "
        "the queue, and return action_queue: True from describe(). If a model does run in every request, return "
        "action_queue: False, or pass {--fresh-replies}."
    )
    MAY_HAVE_A_QUEUE = (
        "Some requests take much longer than the rest, and the others were not shown to depend on their own images, "
        "so they may come from an action queue. If they do, and the policy has a reset() that empties it, pass "
        "{--action-queue}, or return action_queue: True from describe(). If a model runs in every request, pass "
        "{--fresh-replies}, or return action_queue: False."
    )
    MAY_WORK_IN_THE_BACKGROUND = (
        "The policy works in the background between requests, and its replies were not shown to depend on their own "
        "images, so the round trip may leave out the model. Measure a version that waits for the model. If every "
        "request does run it, pass {--fresh-replies}, or return fresh_replies: True from describe()."
    )
    DECLARED_FRESH = "The policy was declared to run its model in every request."
    REPLIES_NOT_SHOWN_FRESH = (
        "The replies were not shown to depend on their own observations. Nothing suggests a queue or work in the "
        "background, but if there is any, L95 is not the model's."
    )
    REPLIES_CHANGED = "Replies changed with the observations."
    REPLIES_FROM_THE_BACKGROUND = (
        "The policy answers at once with actions that it computed in the background from an earlier observation, so "
        "the round trip does not include the model. Measure a version that waits for the model."
    )
    REPLIES_FROM_A_CACHE = (
        "The policy ran its model only the first time that it saw each of your frames, and then answered from a "
        "cache. Turn the cache off, or leave out `frames`, so that no two requests are alike."
    )
    REPLIES_REPEATED = (
        "{repeats} of {requests} replies repeated the one before, though the observations differed. "
        "If they come from a cache, L95 is not the model's."
    )
    EPISODE_LOOKS_EVEN = "Nothing shows that the rest of an episode would differ."
    ENDED_INSIDE_AN_EPISODE = (
        "The policy's {change} in the course of an episode, and the run ended {done} requests into one of {length}. "
        "Measure whole episodes with {--requests} {whole}, or set the protocol's episode_steps to your task's."
    )

    # Memory
    LAYERS_OFFLOADED = (
        "The model's device_map put some layers on the {places}, so the GPU holds only a part of what it needs. "
        "Load it wholly onto settings.device, with a lower {--precision} if need be."
    )
    MEMORY_POOL = "The server took {gib:.1f} GiB as a pool, whatever it needs. {advice}"
    TURN_OFF_THE_JAX_POOL = (
        "Start it with XLA_PYTHON_CLIENT_PREALLOCATE=false, and see that its code does not change that."
    )
    TURN_OFF_THE_TENSORFLOW_POOL = "Start it with TF_FORCE_GPU_ALLOW_GROWTH=true."
    SHRINK_THE_ENGINE_CACHE = "Size the engine's cache for one request."
    MEMORY_OF_BOTH_SIDES = (
        "Both sides of the comparison were on the GPU, and the driver did not say which memory was whose. "
        "Run `vlaprof ab` again, which now measures each side's memory alone."
    )
    CACHE_RELEASED = "The cache was released before measuring."
    CACHE_HELD = "This server's cache cannot be released, so M includes whatever loading left in it."
    MEMORY_BY_PROCESS = "M was read for the server's own processes."
    MEMORY_BY_INFERRED_PROCESS = (
        "The driver lists other IDs than ours, so M is of the one process that came and went with the server."
    )
    MEMORY_BY_DEVICE_GROWTH = "The driver gives no figure by process, so M is the growth of the whole device's use."
    MEMORY_BY_NVMAP_GROWTH = "M is the growth of NvMapMemUsed, which covers the whole system."
    TOO_FEW_MEMORY_READINGS = "There are too few readings of memory to show growth."
    MEMORY_STEADY = "Memory did not keep growing."
    MEMORY_GREW = "Memory grew by {mib:,.0f} MiB through the run, so a longer one may have a larger M."

    # Timing
    STEADY_AFTER_WARMUP = "Latency was steady before timing began."
    WARMUP_TOO_SHORT = "A warm-up of {warmup} cannot show that latency is steady. Use {--warmup} {least} or more."
    NEVER_SETTLED = "Latency was still changing when the warm-up gave up. {advice}"
    WAIT_FOR_A_QUIET_HOST = "Other processes were using the CPU, so measure again when it is quiet."
    RAISE_THE_WARMUP = "If the policy is slow to settle, raise {--warmup}; a host that is busy at times does this too."
    LOOK_FOR_A_SLOWDOWN = "Check the cooling, whether the policy keeps a growing history, and what else runs here."
    EPISODES_MAY_DIFFER = "Those were different episodes, so the cause may be in the data."
    TOO_FEW_FOR_DRIFT = "It takes {least} requests in a launch to show a drift."
    NO_DRIFT = "The first and last quarters have the same median."
    NO_COMMON_DRIFT = "The launches do not all drift the same way."
    DRIFTED = (
        "The median went from {first_ms:,.1f} ms in a launch's first quarter to {last_ms:,.1f} in its last. {advice}"
    )
    ENOUGH_REQUESTS = "{count} timed requests."
    FEW_REQUESTS = "L95 rests on only {count} requests. D and a latency budget need {least}."
    LAUNCHES_AGREE = "The launches' own p95s run from {lowest_ms:,.1f} to {highest_ms:,.1f} ms."
    ONE_LAUNCH_STANDS_OUT = (
        "Launch {number} had a median of {own_ms:,.1f} ms, and the others about {others_ms:,.1f} ms. Stop whatever "
        "else runs on the machine now and then, and measure again. If it recurs, look for something that the policy "
        "chooses anew at each start, such as autotuned kernels."
    )

    # The time limit
    LAUNCHES_SHORTENED = "The time limit shortened each launch from {wanted} requests to {requests}."
    PART_OF_THE_WORKLOAD = "They cover only a part of the workload, so L95 could leave out its slow requests."
    NO_TIME_FOR_MORE_LAUNCHES = "There was no time to finish launch {next}."
    NO_TIME_FOR_MORE_ROBOTS = "The time ran out in the search for the most robots."
    REQUEST_CUT = "A request was cut after {waited_ms:,.0f} ms."
    UNFINISHED_LAUNCH_WAS_SLOWER = "L95 could be higher with the requests of the launch that was cut."
    RAISE_THE_TIME_LIMIT = "For a full measurement, raise {--max-time} or leave it out."
    WARMUP_RAN_OUT_OF_TIME = (
        "The time limit ended the warm-up before latency was shown to be steady, so L95 may be too high. "
        "Raise {--max-time}."
    )

    # Schedules and several robots
    RATE_KEPT = "Requests kept to {rate_hz:g} Hz."
    FELL_BEHIND = "Requests fell behind {rate_hz:g} Hz. L95 is the round trip, and leaves out their wait to be sent."
    BACKLOG_GREW = (
        "At {rate_hz:g} Hz the robots ask for more than the server can do, so their wait keeps growing, and a longer "
        "run would have a larger L95. Use fewer {--robots} or a lower {--rate}."
    )
    LOAD_GENERATOR_KEPT_UP = (
        "The load generator sent 95% of the requests within {delay_ms:.1f} ms of when it could have."
    )
    LOAD_GENERATOR_LACKED_CPU = (
        "The load generator sent 95% of the requests within {delay_ms:.1f} ms of when it could have, so it lacked CPU "
        "time, and L95 includes some of that."
    )
    LOAD_GENERATOR_TOO_SLOW = (
        "The load generator sent 95% of the requests within {delay_ms:.1f} ms of when it could have, which is too "
        "slow to stand for {robots} robots. Free some cores."
    )
    ROBOTS_SHARE_STATE = (
        "The policy has a reset, so it keeps state; all the robots share it, and so their observations mix in it. "
        "Real robots would each need their own."
    )
    ROBOTS_MAY_SHARE_STATE = (
        "If it keeps state, all the robots share it, and so their observations mix in it. "
        "Real robots would each need their own."
    )
    FOUND_THE_MOST_ROBOTS = "The search found the most robots."
    NO_ROBOT_SERVED = "Not even one robot can be served: {problem}."
    LOAD_GENERATOR_WAS_THE_LIMIT = "The load generator was the limit, so the server may serve more robots than this."
    SEARCH_UNFINISHED = "The search ended before it had found the most robots."

    # Why a figure of the summary is absent
    NOT_FINISHED = "The run did not finish."
    FIGURE_ABSENT = "{symbol} is absent."
    LOADING_NOT_COUNTED = "This record is from before vlaprof worked out how much memory loading needs."
    NO_ENERGY_COUNTER = "Energy needs a GPU with NVML's energy counter, and 2 s or more of timed requests."
    ENERGY_OF_BOTH_SIDES = (
        "The two sides took turns, so the GPU's energy is not this side's alone. Measure it with `vlaprof run`."
    )
    ENERGY_OF_UNCOUNTED_REQUESTS = (
        "The GPU's energy includes untimed requests of the robots, which this record did not count. Measure again."
    )
    NOT_PACED = "Requests were sent back to back. Pass {--rate} to send them on a schedule."
    NO_CONTROL_RATE = "The robot's control rate is not known. Give it with {--control-hz}."
    TOO_FEW_FOR_AN_UPPER_BOUND = (
        "There are too few requests for an upper bound. Use {--requests} {requests}, without {--max-time}."
    )
    BURSTS_NEED_REQUESTS = "Slow requests came in bursts, so an upper bound needs {--requests} {requests}."
    BURSTS_NEED_LAUNCHES_OR_REQUESTS = (
        "Slow requests came in bursts, so an upper bound needs {--launches} 3 or {--requests} {requests}."
    )
    TOO_FEW_FOR_D = (
        "D needs {least} timed requests, and this run has {count}. Raise {--requests}, without {--max-time}."
    )
    D_IS_FOR_ONE_LOCAL_ROBOT = (
        "D is for one robot on the server's own machine. Measure without {--robots} and {--link} for it."
    )
