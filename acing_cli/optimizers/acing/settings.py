"""The hyperparameters of ACING's agent, in a module that does not import torch."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from acing_cli.core.settings import Settings


class AgentSettings(Settings):
    """The fields are the keys of conf/optimizer/acing.yaml."""

    latent_dim: PositiveInt = 10  # d
    replay: bool = True  # the critics learn from all observations, and not only the newest
    standardise: bool = True  # the rewards; the critics' inputs are centred too
    actor: Literal["network", "direct"] = "network"
    critics: int = Field(default=2, ge=0, le=2)
    actor_samples: PositiveInt = 32  # actions behind each update of the actor
    initial_temperature: PositiveFloat = 0.2  # α
    actor_learning_rate: PositiveFloat = 6e-4
    critic_learning_rate: PositiveFloat = 6e-4
    temperature_learning_rate: PositiveFloat = 9e-4
