"""Networks: pretrained backbones, the classifier built on one, and its exported form."""
