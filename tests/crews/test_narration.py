"""Which part of a model's text is told, wherever the provider cuts it into deltas."""

import pytest

from pinfold.adapters.crewai.narration import Narrator

STOP = "\nObservation:"
PLAIN, REACT = "Answer.", "End with Final Answer: and the answer."
ACTION = 'I must pay.\nAction: refund\nAction Input: {"order": "A1"}'


@pytest.mark.parametrize(
    ("prompt", "native_tools", "text", "early", "told"),
    [
        (PLAIN, False, "Thanks for `that`\n", "Thanks for `that", "Thanks for `that`\n"),
        (PLAIN, False, "Thought", "", "Thought"),
        (PLAIN, False, " Thought: Easy.\nFinal Answer: Paid.", "Paid.", "Paid."),
        (PLAIN, False, "Paid.\nObserve it.\nObs", "Paid.\nObserve it.", "Paid.\nObserve it.\nObs"),
        (PLAIN, False, f"Paid. {STOP} more", "Paid.", "Paid."),
        (PLAIN, True, "Thought: Easy.", "Thought: Easy.", "Thought: Easy."),
        (REACT, False, "I know it.\nFinal Answer:\n It is paid.\n```", "It is paid.", "It is paid."),
        (REACT, False, ACTION, "", ""),
        (REACT, False, f"{ACTION}{STOP} Paid.\nFinal Answer: Invented.", "", ""),
        (REACT, False, "No format at all.", "", "No format at all."),
    ],
)
def test_only_the_answer_is_told_and_as_early_as_can_be(prompt, native_tools, text, early, told):
    answer = text.partition(STOP)[0].strip() if STOP in text else text
    for size in range(1, len(text) + 1):
        said = []
        narrator = Narrator(said.append, [{"role": "system", "content": prompt}], [STOP], native_tools)

        for start in range(0, len(text), size):
            narrator.hear(text[start : start + size])
        assert "".join(said) == early
        narrator.finish(answer)

        assert "".join(said) == told
