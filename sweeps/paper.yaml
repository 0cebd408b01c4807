# adaptsweep run sweeps/paper.yaml
#
# The experiment of Trivedi, Koutra and Thiagarajan (2022), for one or more GPUs.
# `adaptsweep plan sweeps/paper.yaml` lists the downloads.
name: paper
backbone: mocov2_resnet50
image_size: 224
data:
  train: {dataset: cifar10}
  test: {dataset: cifar10}
  validation: 0.1  # The authors had no validation set. A search here never sees test images.
  ood: [{dataset: stl10}]
  corruptions: {dataset: cifar10c}
  anomalies:
    - {dataset: blobs, limit: 2000}
    - {dataset: gaussian, limit: 2000}
    - {dataset: rademacher, limit: 2000}
    - {dataset: svhn, limit: 2000}
    - {dataset: textures, limit: 2000}
    - {dataset: lsun, limit: 2000}
    - {dataset: places69, limit: 2000}  # No confirmed address. The stand-in is places365.
grid:
  protocols: [LP, FT, LP+FT]
  augmentations: [augmix, autoaug, cropflip, cutmix, cutout, mixup, randaug]
  insertion: [lp, ft]
  include: ["(LP+vat)+FT", "(LP+vat)+(FT+augmix)", "(LP+vat)+(FT+randaug)"]
  seeds: [0, 1, 2]
lp:
  epochs: 200
  lr: [1, 3, 10, 30, 100]  # The paper chose 30.
  views: all  # The default of 20 spares each augmented probe nine tenths of its backbone passes.
ft:
  epochs: 20
  lr: [3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3]  # The paper says 1e-5; its code gives FT 3e-4.
  batchnorm: train  # As the authors ran it. Add frozen to search that too.
search: {metric: accuracy}
resources: {gpu: 0.25}
