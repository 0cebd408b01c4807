# adaptsweep run sweeps/paper.yaml
#
# The experiment of Trivedi, Koutra and Thiagarajan (2022), for one or more GPUs.
# `adaptsweep plan sweeps/paper.yaml` lists the downloads. Where the paper differs from the
# defaults, this file states its settings.
name: paper
backbone: mocov2_resnet50
image_size: 224
data:
  train: {dataset: cifar10}
  test: {dataset: cifar10}
  validation: 0.1  # The authors had no validation set. A search here never sees test images.
  ood: [{dataset: stl10, stored_size: 96}]  # It is not reduced to the 32 px of training.
  fit: crop
  group_copies: false
  corruptions: {dataset: cifar10c}
  anomalies:
    - {dataset: blobs, limit: 2000}
    - {dataset: gaussian, limit: 2000}
    - {dataset: rademacher, limit: 2000}
    - {dataset: svhn, limit: 2000}
    - {dataset: textures, limit: 2000}
    - {dataset: lsun, limit: 2000}
    - {dataset: places69, limit: 2000}  # No confirmed address. The stand-in is places365.
objectives: [id_accuracy, ood_accuracy, mca, rms_corrupted, anomaly_auroc]
margins: {mca: 0.01, rms_corrupted: 0.01, anomaly_auroc: 0.01}
race: false
ensembles: false
grid:
  protocols: [LP, FT, LP+FT]
  augmentations: [augmix, autoaug, cropflip, cutmix, cutout, mixup, randaug]
  insertion: [lp, ft]
  include: ["(LP+vat)+FT", "(LP+vat)+(FT+augmix)", "(LP+vat)+(FT+randaug)"]
  seeds: [0, 1, 2]
lp:
  solver: sgd
  epochs: 200
  init: random
  class_weights: none
  lr: [1, 3, 10, 30, 100]  # The paper chose 30.
  views: all  # The default of 20 spares each augmented probe nine tenths of its backbone passes.
ft:
  epochs: 20
  class_weights: none
  lr: [3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3]  # The paper says 1e-5; its code gives FT 3e-4.
  batchnorm: train  # As the authors ran it. Add frozen to search that too.
search: {metric: accuracy, widen: 0, halving: false}
resources: {gpu: 0.25}
