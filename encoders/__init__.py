"""Networks between pixels and vectors. They know nothing of reinforcement learning."""

from pisac.encoders.conv import FRNConv
from pisac.encoders.decoders import SimpleDeconv
from pisac.encoders.heads import MVNormalDiagParamHead
from pisac.encoders.relu import ReluConv

__all__ = ["FRNConv", "MVNormalDiagParamHead", "ReluConv", "SimpleDeconv"]
