"""Choosing exemplars that stand for many labelled rows. It sends no request."""

from collections.abc import Sequence

import numpy as np

from acing_cli.optimizers.race.similarity import TermIndex

LABEL_PRIOR = 0.02  # each label's vote on a row before any exemplar is chosen


class PrototypeChooser:
    """Greedily maximises the soft accuracy of a nearest-neighbour classifier on all rows.

    The chosen exemplars are that classifier's training set, and its kernel is the squared TF-IDF
    cosine. `inputs` and `label_ids` describe the exemplars first, and then any other rows.
    """

    def __init__(self, inputs: Sequence[str], label_ids: np.ndarray, exemplar_count: int) -> None:
        self._label_ids = label_ids[:exemplar_count]
        self._label_count = len(np.unique(label_ids))
        self._votes = TermIndex(inputs).compute_similarities()[:exemplar_count] ** 2
        self._right_votes = self._votes * (self._label_ids[:, None] == label_ids)

    def choose_exemplars(self, counts: np.ndarray, is_preferred: np.ndarray) -> list[int]:
        """Return `counts[label_id]` exemplars of each label, preferred ones before the others."""
        right_totals = np.full(self._votes.shape[1], LABEL_PRIOR)
        totals = right_totals * self._label_count
        is_available = np.ones(len(self._label_ids), dtype=bool)
        chosen = []
        for rank in range(counts.max(initial=0)):
            for label_id in np.flatnonzero(counts > rank):
                members = np.flatnonzero(is_available & (self._label_ids == label_id))
                if is_preferred[members].any():
                    members = members[is_preferred[members]]
                accuracies = (right_totals + self._right_votes[members]) / (
                    totals + self._votes[members]
                )
                index = int(members[accuracies.sum(axis=1).round(6).argmax()])
                chosen.append(index)
                is_available[index] = False
                right_totals += self._right_votes[index]
                totals += self._votes[index]
        return chosen
