"""A simulated machine with room for several runs at once."""

from collections import Counter


class WideRounds:
    """The search's `Prefetcher`, where every build is cheap. A started run is drawn when the tester reads it."""

    def __init__(self, tester, width):
        self.tester, self.max_runs_at_once = tester, width
        self._started, self._rounds = Counter(), 0
        self._runs_in_rounds = 0

    def _read(self):
        return Counter({index: tally.runs for index, tally in self.tester.tallies().items()})

    @property
    def started(self):
        """How often each build has run, whether or not the tester has read those runs."""
        return self._started | self._read()

    @property
    def rounds(self):
        return self._rounds + self.started.total() - self._runs_in_rounds

    def start(self, candidates):
        missing = list((Counter(candidates) - Counter(self.unread(set(candidates)))).elements())
        if runs := missing[: self.max_runs_at_once]:
            self._started = self.started + Counter(runs)
            self._rounds += 1
            self._runs_in_rounds += len(runs)

    def unread(self, candidates):
        unread = self._started - self._read()
        return [index for index in candidates for _ in range(unread[index])]

    def cheap(self, candidates):
        return candidates

    def prefetch(self, candidates):
        """There is nothing to download."""

    def first_cached(self, candidates):
        return None

    def identical_builds(self, candidates):
        return ()
