# adaptsweep run sweeps/pacs-methods.yaml --set data.root=/path/to/data
#
# How much of a ViT to tune after a probe, sized for two CPU cores. The data are those of pacs.yaml.
name: pacs-methods
backbone: vit_small_patch14_dinov2.lvd142m
image_size: 70
data:
  root: data
  train: {path: pacs/photo, limit: 900}
  validation: 0.2
  test: 0.3
  ood: [pacs/art_painting, pacs/cartoon, pacs/sketch]
  corruptions: null
grid:
  protocols: [LP, LP+Last, LP+LoRA, LP+FT]
  seeds: [0, 1, 2]
search: {widen: 0}
last: {epochs: 3, batch_size: 32, lr: [1e-5, 1e-4, 1e-3]}
lora: {epochs: 3, batch_size: 32, lr: [3e-4, 1e-3, 3e-3]}
ft: {epochs: 3, batch_size: 32, optimizer: adamw, lr: [1e-6, 3e-6, 1e-5]}
resources: {cpu: 1}
lp: {solver: sgd}
