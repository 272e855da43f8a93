"""What a replay does differently."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Change:
    """What is different from one step on."""

    step: int = 0
    set: dict[str, str] = field(default_factory=dict)
    model: str | None = None
    action: str | None = None
    observation: str | None = None
    seed: int | None = None

    def __str__(self) -> str:
        others = {name: value for name, value in vars(self).items() if name not in ("step", "set")}
        return ", ".join(
            f"{name}={value}" for name, value in (self.set | others).items() if value is not None
        )
