"""The settings and checks that every decoder on a Hugging Face model shares."""

from pydantic import NonNegativeFloat, PositiveInt

from acing_cli.core.errors import AcingError
from acing_cli.models.hub import ModelFiles
from acing_cli.models.soft_decoder import SoftDecoder

TOP_P = 0.9


class LanguageModelDecoder(SoftDecoder):
    """`temperature` applies to soft prompts, and `sample_temperature` to text."""

    model: str = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    max_new_tokens: PositiveInt = 64
    temperature: NonNegativeFloat = 0
    sample_temperature: NonNegativeFloat = 0.9

    @property
    def files(self) -> ModelFiles:
        return ModelFiles(self.model)

    def check_ready(self, role: str) -> None:
        from acing_cli.models.local.metadata import load_config

        self.get_compute_config()
        config = load_config(self.model)
        if config.is_encoder_decoder:
            raise AcingError(f"{role}.model must be a causal model, and {self.model} is not.")
        if getattr(config.get_text_config(), "hidden_size_per_layer_input", 0):
            raise AcingError(
                f"{role}.model={self.model} embeds tokens in each layer, so it cannot take soft "
                "prompts. Choose another model."
            )
