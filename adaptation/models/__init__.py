"""Networks: loading pretrained backbones, and building a classifier on one."""
