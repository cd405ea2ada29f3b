"""The expected and the predicted class of a graded answer."""

from collections.abc import Sequence

from acing_cli.core.normalization import normalize_answer
from acing_cli.scoring.mentions import find_first_mention
from acing_cli.scoring.tool_calls import get_tool_label


class LabelSet:
    """The labels of a classification task. Of several spellings of one, the first is used."""

    def __init__(self, labels: Sequence[str], searches_answer: bool = False) -> None:
        """With `searches_answer`, an answer predicts the first label that it mentions."""
        self._spellings = {normalize_answer(label): label for label in reversed(labels)}
        self._searches_answer = searches_answer

    def get_expected_label(self, target: str) -> str:
        """Return the label of a row with this first target."""
        return self._spellings.get(normalize_answer(target), target)

    def get_predicted_label(self, answer: str, target: str, score: float) -> str | None:
        """Return the label that `answer` names, or None. A `score` of 0 or 1 decides a match."""
        expected = self.get_expected_label(target)
        if score == 1:
            return expected
        if self._searches_answer:
            answer = find_first_mention(answer, list(self._spellings.values())) or ""
        predicted = self._spellings.get(normalize_answer(answer))
        return None if predicted == expected and score == 0 else predicted


class ToolLabelSet(LabelSet):
    """Labels that are the names of the called tools, whatever the arguments."""

    def __init__(self, tool_names: frozenset[str]) -> None:
        super().__init__(())
        self._tool_names = tool_names

    def get_expected_label(self, target: str) -> str:
        """Return the names of the tools that the row expects."""
        return get_tool_label(target, self._tool_names)

    def get_predicted_label(self, answer: str, target: str, score: float) -> str | None:
        """Return the names of the tools that `answer` calls, or None if there is no answer."""
        return get_tool_label(answer) if answer else None
