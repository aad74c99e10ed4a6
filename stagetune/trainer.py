"""What the torchrun stages of a user's own recipe are written against."""

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.objective import Draw, Loss, Objective
from stagetune.training.engine.probe import probe
from stagetune.training.engine.trainer import train
from stagetune.training.engine.world import World

__all__ = ["Bucket", "Draw", "Loss", "Objective", "World", "probe", "train"]
