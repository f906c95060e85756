"""Which recorded episodes a launch replays. It depends on the data alone, so it is the same on every machine."""

import math
from collections.abc import Sequence

_LEAST_EPISODES = 30
"""Each is then about 3% of the requests, so that no single one decides a p95."""
_LEAST_REQUESTS = 600
_MOST_TASKS_ALL_SENT = 100
"""A dataset with more has about one for each episode."""
# The golden ratio's fraction, whose multiples fall into step with no short cycle.
_GOLDEN_STEP, _WHOLE_STEP = 40_503, 65_536


class EpisodeChoice:
    def __init__(self, requests: Sequence[int], tasks: Sequence[str]) -> None:
        """Each episode's number of requests, and its task."""
        self._requests = requests
        by_task: dict[str, list[int]] = {}
        for episode, task in enumerate(tasks):
            if requests[episode]:
                by_task.setdefault(task, []).append(episode)
        self._task_by_task = [episode for episodes in by_task.values() for episode in episodes]
        self._by_task = list(by_task.values())
        self.all_requests = sum(requests)

    def requests_in_a_round(self) -> int:
        """Of the episodes that stand for the dataset: all those of a small one, or a sample of a large one."""
        return self._count_requests(self._round())

    def least_episodes(self) -> int:
        """Fewer cannot stand for the dataset, however they are spread."""
        one_for_each_task = min(len(self._by_task), _LEAST_EPISODES)
        return min(len(self._task_by_task), max(2, one_for_each_task))

    def episodes_for(self, requests: int) -> list[int]:
        """In the order in which they are sent. A launch that outlasts them begins again with the first."""
        if requests % self.requests_in_a_round() == 0 and requests < self.all_requests:
            return self._round()
        if requests < self.all_requests:
            return self._sample(requests)
        sent_once_more = self._sample(requests % self.all_requests)
        return sent_once_more + sorted(set(self._task_by_task) - set(sent_once_more))

    def _round(self) -> list[int]:
        episodes = set(self._sample(_LEAST_REQUESTS, _LEAST_EPISODES))
        if len(self._by_task) <= _MOST_TASKS_ALL_SENT:
            for of_one_task in self._by_task:
                if episodes.isdisjoint(of_one_task):
                    episodes.add(of_one_task[0])
        return sorted(episodes)

    def _sample(self, least_requests: int, least_episodes: int = 0) -> list[int]:
        available = len(self._task_by_task)
        expected = math.ceil(least_requests * available / self.all_requests)
        for count in range(max(least_episodes, expected), available):
            episodes = self._spread(count)
            if self._count_requests(episodes) >= least_requests:
                return episodes
        return sorted(self._task_by_task)

    def _spread(self, count: int) -> list[int]:
        """One from each of so many equal parts, which gives every task and every stretch of the data its share."""
        available = len(self._task_by_task)
        episodes = []
        for part in range(count):
            start = part * available // count
            size = (part + 1) * available // count - start
            offset = (part * _GOLDEN_STEP % _WHOLE_STEP) * size // _WHOLE_STEP
            episodes.append(self._task_by_task[start + offset])
        return sorted(episodes)

    def _count_requests(self, episodes: Sequence[int]) -> int:
        return sum(self._requests[episode] for episode in episodes)
