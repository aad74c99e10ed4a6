"""Small parts of the network."""

import torch
from torch import Tensor, nn
from torch.nn import functional


def take(table: Tensor, index: Tensor) -> Tensor:
    """table[b, index[b, k]] for a (batch, rows, width) table."""
    return table.gather(1, index[..., None].expand(-1, -1, table.shape[-1]))


def mlp(inputs: int, width: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Dropout(dropout), nn.Linear(width, width))


def rare_event(width: int, bias: float) -> nn.Linear:
    """A score that starts low, so that the first steps are not spent learning that most candidates are wrong."""
    layer = nn.Linear(width, 1)
    nn.init.constant_(layer.bias, bias)
    return layer


class BiLstm(nn.Module):
    """Reverses each sentence in place of packing it: padding is never read, and the CPU's fused kernel applies."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rightward = nn.LSTM(width, width // 2, batch_first=True)
        self.leftward = nn.LSTM(width, width // 2, batch_first=True)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        mirror = (lengths[:, None] - 1 - torch.arange(words.shape[1], device=words.device)) % words.shape[1]
        with torch.autocast(words.device.type, enabled=False):  # many CPUs have no half-precision LSTM
            words = words.float()
            return torch.cat([self.rightward(words)[0], take(self.leftward(take(words, mirror))[0], mirror)], -1)


class GraphBlock(nn.Module):
    """A transformer layer without positions, since in training the order of the candidates gives the gold ones away."""

    def __init__(self, width: int, heads: int, ffn_mul: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.attention_out = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, ffn_mul * width), nn.GELU(), nn.Linear(ffn_mul * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, items: Tensor, valid: Tensor) -> Tensor:
        query, key, value = self.attention_in(items).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, attn_mask=valid[:, None, None])
        items = items + self.dropout(self.attention_out(attended.transpose(1, 2).flatten(2)))
        return items + self.dropout(self.feed_forward(items))  # type: ignore[no-any-return]
