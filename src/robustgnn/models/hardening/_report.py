from __future__ import annotations

from dataclasses import dataclass, field

CLEAN = "clean"


@dataclass
class HardeningReport:
    """What :func:`robustgnn.harden` chose, and why.

    The scores are of the validation examples, by which the choice was made, and the attacks are
    quick ones. Both flatter the result: judge it with :class:`robustgnn.attack.AdaptiveAttack` on
    test examples.

    Attributes:
        metric: The name of the score.
        chosen: The defences in use, a sentence for each. None is if the plain model was kept.
        before: The plain model's scores, under ``"clean"`` and under each threat.
        after: Those of the model that was returned.
    """

    metric: str = "accuracy"
    chosen: list[str] = field(default_factory=list)
    before: dict[str, float] = field(default_factory=dict)
    after: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = [f"- {each}" for each in self.chosen] or [
            "Nothing beat the plain model on the validation examples, so that was kept."
        ]
        title = f"Validation {self.metric}, %"
        width = max(map(len, [title, *self.before]))
        lines += ["", f"{title:<{width}}  before   after"]
        for name, before in self.before.items():
            lines.append(f"{name:<{width}}  {100 * before:6.1f}  {100 * self.after[name]:6.1f}")
        return "\n".join(lines)
