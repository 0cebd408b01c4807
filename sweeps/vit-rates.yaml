# adaptsweep run sweeps/vit-rates.yaml --set data.root=/path/to/data
#
# Whether warm-up and layer-wise decay help a ViT. Each variant is an entry of its own, with its own
# search. The data are class folders of CIFAR-10 (Krizhevsky et al. 2009).
name: vit-rates
backbone:
  - name: vit_small_patch14_dinov2.lvd142m
    label: plain
  - name: vit_small_patch14_dinov2.lvd142m
    label: warm-up
    ft: {warmup: 0.1}
  - name: vit_small_patch14_dinov2.lvd142m
    label: warm-up and decay
    ft: {warmup: 0.1, layer_decay: 0.75, lr: [3e-5, 1e-4, 3e-4]}
image_size: 56
data:
  root: data
  train: {path: cifar10/train, limit: 700}
  validation: 0.3
  test: {path: cifar10/test, limit: 1000}
  corruptions: null
grid:
  protocols: [LP+FT]
  seeds: [0, 1, 2]
search: {widen: 1}
ft: {epochs: 3, batch_size: 32, optimizer: adamw, lr: [3e-6, 1e-5, 3e-5]}
resources: {cpu: 1}
lp: {solver: sgd}
