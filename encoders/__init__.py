"""Networks between pixels and vectors. They know nothing of reinforcement learning."""

from pisac import compat
from pisac.encoders.conv import FRNConv
from pisac.encoders.decoders import SimpleDeconv
from pisac.encoders.heads import MVNormalDiagParamHead
from pisac.encoders.mlp import MLP
from pisac.encoders.pretrained import ResNet18
from pisac.encoders.relu import ReluConv

compat.after_tf_agents()

__all__ = ["MLP", "FRNConv", "MVNormalDiagParamHead", "ReluConv", "ResNet18", "SimpleDeconv"]
