"""The ways to adapt a model, one to a file, and the protocols that chain them.

Planning imports these files, so each imports torch only inside the functions that train.
"""

from adaptation.methods.dfr import Reweighting
from adaptation.methods.ft import FineTuning
from adaptation.methods.last import LastBlocks
from adaptation.methods.lora import LowRankAdaptation
from adaptation.methods.lp import LinearProbing
from adaptation.methods.method import Method

# The notation, the sweep's sections, the searches and the tables' columns all follow from this.
METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (LinearProbing, FineTuning, LastBlocks, LowRankAdaptation, Reweighting)
}
