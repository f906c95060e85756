"""How a difference in actions stands to its limit, in words. Comparisons and sweeps say the same."""

from vlaprof.common.messages import Message, joined, message
from vlaprof.profiler.compare.actions import ActionDifference
from vlaprof.profiler.record.figures import number
from vlaprof.profiler.spec.rules import LEAST_ACTION_SAMPLES

_MORE_SAMPLES_FACTOR = 4
"""This halves the uncertainty of a square."""


def describe_observations(actions: ActionDifference) -> str:
    """Such as "32 recorded observations"."""
    noun = "observation" if actions.observations == 1 else "observations"
    generated = actions.observations - actions.recorded_observations
    if not generated:
        return f"{actions.observations} recorded {noun}"
    if not actions.recorded_observations:
        return f"{generated} generated {noun}"
    return f"{actions.observations} observations ({actions.recorded_observations} recorded, {generated} generated)"


def describe_what_was_generated(actions: ActionDifference) -> list[str]:
    """A pass says less about inputs that the policy will never meet."""
    generated = []
    if not actions.recorded_observations:
        generated.append("the observations")
    elif actions.recorded_observations < actions.observations:
        generated.append("some of the observations")
    if actions.generated_instructions:
        generated.append("the instructions")
    if not generated:
        return []
    return [f"vlaprof made up {' and '.join(generated)}, so the actions may differ more on your own."]


def describe_the_worst(actions: ActionDifference) -> str:
    return (
        f"Counting from 0, the worst observation is number {actions.worst_observation}, at an RMSE of "
        f"{number(actions.worst_observation_rmse)}, and the worst dimension is number {actions.worst_dimension}, at "
        f"{number(actions.worst_dimension_rmse)}."
    )


def describe_noise(actions: ActionDifference) -> str:
    """Why the RMSE includes noise. It is for a difference whose `noise_differs`."""
    if actions.repeatable:
        cause = "The two draw their noise differently, as NumPy and torch do from one seed"
    else:
        cause = "Seeding does not make them repeat, so the two draw different noise"
    return f"{cause}, and resampling alone moves the actions by {number(actions.resampling_rmse)}."


def describe_against_limit(actions: ActionDifference, limit: float) -> Message:
    finding = actions.against(limit)
    sentences: list[str | Message] = [
        f"The actions differ by an RMSE of {number(actions.rmse)} on {describe_observations(actions)}, "
        f"and the limit is {limit:g}."
    ]
    if actions.noise_differs and actions.rmse > limit:
        sentences.append(describe_noise(actions))
        sentences += describe_beyond_the_noise(actions, limit)
    elif finding == "exceeds" and actions.resampling_rmse and not actions.new_resampling_rmse:
        sentences.append("Another seed moves the original's actions and not the other's, whose noise may be frozen.")

    if finding in ("within", "within_noise"):
        sentences += describe_what_was_generated(actions)
    if finding == "too_few_observations":
        sentences.append(
            message(
                "That is too few observations to pass a limit. Measure both with {--action-samples} {least} or more.",
                least=LEAST_ACTION_SAMPLES,
            )
        )
    if finding == "too_much_noise":
        sentences.append(
            message(
                "That leaves it open whether the limit is kept. Make both draw the same noise, or measure both with "
                "{--action-samples} {more}.",
                more=min(1000, _MORE_SAMPLES_FACTOR * actions.observations),
            )
        )
    return joined(sentences)


def describe_beyond_the_noise(actions: ActionDifference, limit: float) -> list[str]:
    beyond = actions.beyond_noise
    if beyond is None:
        return []
    if beyond.low > 0:
        return [f"Beyond that they differ by {number(beyond.rmse)} ({number(beyond.low)} to {number(beyond.high)})."]
    if beyond.high <= limit:
        return [f"Beyond that they differ by at most {number(beyond.high)}."]
    return [f"No difference shows beyond that, though one of up to {number(beyond.high)} could hide in the noise."]
