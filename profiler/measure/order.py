"""What a driver is asked to measure."""

from vlaprof.common.model import Model
from vlaprof.common.privacy import Redactor
from vlaprof.profiler.record.figures import HEADLINES
from vlaprof.profiler.record.schema import BudgetName, Limits
from vlaprof.profiler.spec.rules import Rules
from vlaprof.profiler.spec.run import Spec
from vlaprof.profiler.spec.search import Search

_BUDGETS: list[BudgetName] = [*(each.budget for each in HEADLINES.values() if each.budget), "must_keep_up"]


class Secrets(Model):
    """The settings in which there may be secrets."""

    options: list[tuple[str, str]]
    texts: list[str]

    def redactor(self) -> Redactor:
        return Redactor(self.options, self.texts)


class Order(Model):
    """A spec, with what its starter adds."""

    spec: Spec
    command: list[str] = []
    """As the user typed it, if they did."""
    typed_options: list[tuple[str, str]] = []
    """Every option in that command, even one that a later one overrode."""
    cell: str | None = None
    """Set by a sweep, so that it can know its records again."""
    pickled_policy: str | None = None
    """The file that holds a policy from the caller's own process."""
    baseline: "Order | None" = None
    """For an `ab`: OLD, with which this takes turns."""
    rules: Rules = Rules()
    search: Search | None = None
    """Makes it an `optimize`."""

    def secrets(self) -> Secrets:
        """Those of both sides, since each side's record has the whole command, and the fault of either."""
        options = [*self.typed_options, *self.spec.options.items()]
        texts = self.spec.texts_with_secrets()
        if self.baseline:
            of_the_baseline = self.baseline.secrets()
            options += of_the_baseline.options
            texts += of_the_baseline.texts
        return Secrets(options=options, texts=texts)


def limits_of(spec: Spec) -> Limits:
    return {name: getattr(spec, name) for name in _BUDGETS if getattr(spec, name) is not None}
