"""Why a reading is absent from the evidence: each code, with its words.

Records store a code's name and its values. So the words may change freely, and a name or a value's name may not.
"""

from enum import Enum, unique


@unique
class Absence(Enum):
    AS_WRITTEN = "{text}"
    """For a record from before there were codes."""

    ALREADY_LOADED = (
        "The server was already running, so the memory that it needed to load is unknown. Start it with {--launch}."
    )
    NO_PROCESS_NAMED = "Nothing names the server's process. On its machine, pass {--pid} PID or {--launch} COMMAND."
    LISTENER_IS_NOT_A_DESCENDANT = (
        "The process that listens is not a descendant of the launched command, as with `docker run` or ssh. "
        "Start the server yourself, and pass its {--pid}."
    )
    NOT_YET_MEASURED_ALONE = (
        "The driver cannot tell the two sides' memory apart, and the run ended before this side was measured alone."
    )
    REPLY_TOO_LARGE_TO_KEEP = "A reply of over {most_values:,} values is too large to keep."
    NO_TIME_FOR_THE_SAMPLE = "The time limit left no time to keep the policy's actions. Raise {--max-time}."
    POLICY_FAILED_ON_THE_SAMPLE = "The policy failed while its actions were being sampled. {error}"
    SAMPLE_OBSERVATION_UNREADABLE = "An observation for the sample of actions could not be read. {error}"

    # Why M is absent on the CPU.
    NO_RESIDENT_PEAK = "This system ({system}) gives no peak of resident memory. Measure on Linux or WSL."
    CHILD_ENDED_BETWEEN_READINGS = (
        "The policy ran child processes that ended between readings, so their memory is unknown. "
        "Keep its workers alive across requests."
    )
    RESIDENT_PEAK_NOT_RESET = (
        "The kernel would not reset the server's memory peak, so the peak of loading hides that of inference. "
        "Run where /proc/PID/clear_refs can be written."
    )

    # Why M is absent on a GPU.
    NO_MEMORY_BY_PROCESS = (
        "The driver does not say how much a process holds. Start the server with {--launch}.{lower_bound}"
    )
    SEVERAL_NEW_GPU_PROCESSES = (
        "{count} processes came onto the GPU during the run, and the driver's IDs do not say which is the server. "
        "Run on a quiet GPU, or give the container --pid=host.{lower_bound}"
    )
    NO_NVML = "NVML is not available. A container needs NVIDIA_DRIVER_CAPABILITIES=compute,utility.{lower_bound}"
    NO_PLAUSIBLE_GPU_READING = (
        "The driver gave no figure that can be the server's. Run on a quiet GPU; see `vlaprof doctor`.{lower_bound}"
    )
    TORCH_LOWER_BOUND = " torch reserved {reserved_gib:.2f} GiB, which is a lower bound."
    """Fills `lower_bound` in the four above, which is an empty list for a policy without torch."""
    OTHERS_GPU_USE_CHANGED = (
        "The driver does not say which memory is the server's, and others' use of the GPU changed by "
        "{changed_gib:.2f} GiB during the run. Run again on a quiet GPU."
    )

    # Why W is absent, going by the files that were named.
    NO_WEIGHTS_NAMED_OR_LOADED = (
        "Nothing names the policy's weights, and it was not seen to load any. Pass {--checkpoint} PATH."
    )
    TOO_MANY_FILES = "{folder} has over {most_files:,} files. Name the checkpoint's own folder."
    NO_WEIGHT_FILE = "No weight file was found in {folder}. Name the file with {--checkpoint}."
    SEVERAL_MODELS = (
        "{folder} holds {count} sets of weights ({names}), and the server was not seen to load any of them. "
        "Name each one that it loads with its own {--checkpoint}."
    )
    LARGE_UNKNOWN_FILE_IN_CHECKPOINT = (
        "{file} is large, and it is not known whether it holds weights that the server loads. "
        "Name each weight file with its own {--checkpoint}."
    )
    FROZEN_ENCODERS_LEFT_OUT = (
        "A {policy_type} checkpoint leaves out its frozen encoders, such as a VAE. "
        "Add them with another {--checkpoint}."
    )
    ADAPTER_BASE_NOT_FOUND = (
        "The checkpoint is an adapter, and its base '{base}' was not found. Add the base with another {--checkpoint}."
    )
    ADAPTER_BASE_NOT_NAMED = (
        "The checkpoint is an adapter, and it does not name its base. Add the base with another {--checkpoint}."
    )

    # Why W is absent, going by the files that the server opened.
    LOADED_OTHER_WEIGHTS_INSTEAD = (
        "The server opened none of the weights in {checkpoint}, and loaded {file} instead. "
        "Name the checkpoint that it really loads."
    )
    LOADED_OTHER_WEIGHTS_TOO = "The server has also loaded {file}. Add it with another {--checkpoint}."
    LOADED_WEIGHTS_NOT_NAMED = "Nothing names the server's weights. Pass {--checkpoint}; it has loaded {file}."
    READ_AN_UNKNOWN_FILE = (
        "The server read {file}, {size_mb:,.1f} MB of unknown use. If that is weights, add its folder with "
        '{--checkpoint}. If not, list the weights in describe()["weights"].'
    )
    READ_UNKNOWN_FILES = (
        "The server read {file} and {other_files} other files, {size_mb:,.1f} MB of unknown use. If that is weights, "
        'add its folder with {--checkpoint}. If not, list the weights in describe()["weights"].'
    )
    WEIGHTS_CHANGED_AFTER_OPENING = (
        "{file} was changed or deleted after the server had opened it. Measure weights that stay as they are. "
        'If it was only a working copy, list the real ones in describe()["weights"].'
    )
    LOADED_A_FILE_THAT_IT_WROTE = (
        "The server wrote {file} and then loaded it, so it may be a download or a converted copy. "
        'List the weights in describe()["weights"]. If it was a download, it is enough to run again.'
    )
    ENGINE_MAY_BE_A_CACHE = (
        "The server loaded both {other} and the engine {file}, which may have been built from it. If the engine is a "
        "cache, delete it and run again. If it is a further part of the model, name it with its own {--checkpoint}."
    )
    CHECKPOINT_NEVER_OPENED = (
        "The server never opened the weights in {checkpoint}, so M and L95 are not those of that checkpoint. "
        "Make the policy load it, or leave it out of {--checkpoint}."
    )

    # Why W is absent, going by the tensors in the files and in the policy.
    RUNS_WITHOUT_THE_CHECKPOINT = (
        "The policy runs a torch model, and never opened the weights in {checkpoint}. Load them from "
        'settings.checkpoint. If they do stand for this model, set describe()["weights_are_exact"] to True.'
    )
    HOLDS_OPTIMIZER_STATE = (
        "{file} is a training checkpoint: {share:.0%} of it is an optimizer's state. Save only the model that runs, "
        'with torch.save(model.state_dict(), "weights.pt"), and load that file.'
    )
    HOLDS_COPIES_OF_A_MODEL = (
        "{file} holds {copies} copies of one model, such as a model and its EMA. Save only the one that runs, "
        'with torch.save(model.state_dict(), "weights.pt"), and load that file. If they all run, set '
        'describe()["weights_are_exact"] to True.'
    )
    FILES_ARE_COPIES_OF_A_MODEL = (
        "{file} and {other} have the same shapes, as a model and its EMA do, so only one of them may run. "
        'List each file that runs, and not its folder, in describe()["weights"]. If they all run, you can instead '
        "name each with its own {--checkpoint}."
    )
    FILE_WENT_INTO_NO_MODULE = (
        "The server read {file}, and it went into none of the policy's torch modules, so it may be data. "
        'List each weight file, and not its folder, in describe()["weights"]. Include this one only if it is weights.'
    )
    PART_WENT_INTO_NO_MODULE = (
        "{share:.0%} of {file} went into none of the policy's torch modules, so it may be data, such as a replay "
        'buffer. Save only the model that runs, with torch.save(model.state_dict(), "weights.pt"), and load that '
        'file. If the whole file is weights, set describe()["weights_are_exact"] to True.'
    )
    OPENED_BUT_NOT_HELD = (
        "The server opened {file}, and the policy does not hold its tensors, so it may have read only the header. "
        'List the files that run in describe()["weights"]. If this one does run, set '
        'describe()["weights_are_exact"] to True.'
    )
    STORES_MORE_THAN_IS_HELD = (
        "{file} stores {stored:,} values, and the policy holds {held:,} of them. Save only the model that runs, with "
        'torch.save(model.state_dict(), "weights.pt"), and load that file. If the policy needs the whole file, set '
        'describe()["weights_are_exact"] to True.'
    )
    HOLDS_MORE_THAN_IS_STORED = (
        "The policy has {held:,} parameters, and its weight files store only {stored:,} values. Load the rest from a "
        'file too. If the policy computes the rest, set describe()["weights_are_exact"] to True.'
    )
