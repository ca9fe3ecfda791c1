"""The former home of the choice of a layer, which is in `fitting`."""

from probebook.evaluation.fitting import LayerChoice, choose_layer

__all__ = ["LayerChoice", "choose_layer"]
