"""The tokenizer: each bar becomes a few bits, which are a coarse and a fine token, and the bits become a bar again."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stagetune.training.engine.kernels import Linear
from stagetune.training.forecasting.families.kronos.model.blocks import Stack
from stagetune.training.forecasting.families.kronos.model.shapes import TokenizerShape


@dataclass(frozen=True)
class Tokens:
    coarse: Tensor
    fine: Tensor

    def __getitem__(self, index: tuple[slice, slice]) -> "Tokens":
        return Tokens(self.coarse[index], self.fine[index])


def _entropy(p: Tensor) -> Tensor:
    return -p * torch.log(p + 1e-8) - (1 - p) * torch.log(1 - p + 1e-8)


class Tokenizer(nn.Module):
    def __init__(self, shape: TokenizerShape) -> None:
        super().__init__()
        self.shape = shape
        self.bit_count = sum(shape.bits)
        # Upstream builds one block fewer than its config says.
        self.embed = Linear(shape.d_in, shape.d_model)
        self.encoder = Stack(shape, shape.n_enc_layers - 1)
        self.quant_embed = Linear(shape.d_model, self.bit_count)
        self.post_quant_embed_pre = Linear(shape.s1_bits, shape.d_model)
        self.post_quant_embed = Linear(self.bit_count, shape.d_model)
        self.decoder = Stack(shape, shape.n_dec_layers - 1)
        self.head = Linear(shape.d_model, shape.d_in)

    def latent(self, bars: Tensor) -> Tensor:
        """A unit vector for each normalised bar. Its signs are the bits."""
        return F.normalize(self.quant_embed(self.encoder(self.embed(bars).float())).float(), dim=-1)

    def encode(self, bars: Tensor) -> Tokens:
        values = (self.latent(bars) > 0) * 2 ** torch.arange(self.bit_count, device=bars.device)
        joined = values.sum(-1)
        return Tokens(joined % 2**self.shape.s1_bits, joined >> self.shape.s1_bits)

    def reconstruct(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """The bars from the coarse bits alone, and from all of them. Gradients pass straight through the rounding."""
        code = (latent + (torch.where(latent > 0, 1.0, -1.0) - latent).detach()) * self.bit_count**-0.5
        both = torch.cat([self.post_quant_embed_pre(code[..., : self.shape.s1_bits]), self.post_quant_embed(code)])
        coarse, full = self.head(self.decoder(both.float())).float().chunk(2)
        return coarse, full

    def decode(self, tokens: Tokens) -> Tensor:
        bars: Tensor = self.head(self.decoder(self._decoder_input(tokens)))
        return bars

    def decode_paths(self, history: Tokens, paths: Tokens) -> Tensor:
        """The bars of [batch, path, step] tokens that all follow a [batch, position] history."""
        bars: Tensor = self.head(self.decoder.follow(self._decoder_input(history), self._decoder_input(paths)))
        return bars

    def bit_odds(self, latent: Tensor) -> Tensor:
        return torch.sigmoid(-4 * self.bit_count**-0.5 * latent)

    def quantizer_loss(self, latent: Tensor) -> Tensor:
        """For each bar: the pull towards its code, and towards bits that are certain."""
        shape = self.shape
        code = torch.where(latent > 0, 1.0, -1.0) * self.bit_count**-0.5
        commitment: Tensor = (code - latent).square().sum(-1)
        return shape.beta * commitment + shape.zeta * shape.gamma0 * _entropy(self.bit_odds(latent)).sum(-1)

    def _decoder_input(self, tokens: Tokens) -> Tensor:
        joined = tokens.coarse + (tokens.fine << self.shape.s1_bits)
        bits = (joined[..., None] >> torch.arange(self.bit_count, device=joined.device)) & 1
        embedded: Tensor = self.post_quant_embed((2.0 * bits - 1) * self.bit_count**-0.5)
        return embedded.float()


def usage_loss(shape: TokenizerShape, mean_bit_odds: Tensor) -> Tensor:
    """The rest of the quantizer's loss: it rewards using both values of every bit across the whole batch."""
    return -shape.zeta * shape.gamma * _entropy(mean_bit_odds).sum()
