"""A model folder: the encoder in transformers' format, with the heads, tokenizer, types and settings beside it."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from stagetune.training.base.errors import InputError
from stagetune.training.engine.quiet import quiet
from stagetune.training.text.grapher.config import SETTINGS_FILE
from stagetune.training.text.grapher.data.schema import Schema
from stagetune.training.text.grapher.encoder import load_encoder
from stagetune.training.text.grapher.model.network import Architecture, Grapher, Search
from stagetune.training.text.grapher.tokenizer import Vocabulary

_HEADS_FILE = "heads.safetensors"


class _Settings(BaseModel):
    architecture: Architecture
    search: Search
    max_length: int
    max_types: int


@dataclass(frozen=True)
class SavedModel:
    network: Grapher
    vocabulary: Vocabulary
    schema: Schema
    max_length: int
    max_types: int

    def write(self, folder: Path) -> None:
        network = self.network
        with quiet():
            network.encoder.save_pretrained(folder)
        # Copies, since on a GPU an LSTM's weights are views of one buffer.
        save_file({name: it.cpu().clone() for name, it in network.heads.state_dict().items()}, folder / _HEADS_FILE)
        self.vocabulary.write(folder)
        self.schema.write(folder)
        settings = _Settings(
            architecture=network.architecture,
            search=network.search,
            max_length=self.max_length,
            max_types=self.max_types,
        )
        (folder / SETTINGS_FILE).write_text(settings.model_dump_json(indent=1))

    @classmethod
    def read(cls, folder: Path, dropout: float = 0.0) -> "SavedModel":
        try:
            settings = _Settings.model_validate_json((folder / SETTINGS_FILE).read_bytes())
            vocabulary = Vocabulary.read(folder)
            network = Grapher(load_encoder(folder, vocabulary.size), settings.architecture, settings.search, dropout)
            network.heads.load_state_dict(load_file(folder / _HEADS_FILE))
            return cls(network, vocabulary, Schema.read(folder), settings.max_length, settings.max_types)
        except (OSError, ValueError, SafetensorError, InputError) as error:
            reason = str(error.__cause__ or error).partition("\n")[0]
            cause = f"this is not a whole grapher model: {reason}"
            raise InputError(cause, place=str(folder), fix="export the model again") from error
