# adaptsweep run sweeps/cifar10-small.yaml --set data.root=/path/to/data
#
# The paper's 34 protocols and WiSE-FT, sized for two CPU cores. The data are class folders of
# random subsets: 6,000 training and 2,000 test images of CIFAR-10 and 500 of CIFAR-100 (Krizhevsky,
# Nair and Hinton 2009), 441 of Caltech-101 (Fei-Fei, Fergus and Perona 2004) and 400 of DTD
# (Cimpoi et al. 2014).
#
# It tests the paper's claims, so it states the paper's settings where the defaults differ.
name: cifar10-small
backbone: {name: resnet18.a1_in1k, interpolation: bilinear}
image_size: 64
data:
  root: data
  train: {path: cifar10/train, limit: 2000}
  test: cifar10/test
  validation: 0.15
  group_copies: false
  ood:
    - path: caltech101
      stored_size: 64
      class_map:
        {airplanes: airplane, car_side: automobile, pigeon: bird, ibis: bird, wild_cat: cat,
         dalmatian: dog, ferry: ship, schooner: ship, chair: null}
  corruptions: {limit: 100}
  anomalies:
    - {dataset: blobs, limit: 400}
    - {dataset: gaussian, limit: 400}
    - {dataset: rademacher, limit: 400}
    - textures
    - cifar100
objectives: [id_accuracy, ood_accuracy, mca, rms_corrupted, anomaly_auroc]
margins: {mca: 0.01, rms_corrupted: 0.01, anomaly_auroc: 0.01}
grid:
  protocols: [LP, FT, LP+FT]
  augmentations: [augmix, autoaug, cropflip, cutmix, cutout, mixup, randaug]
  insertion: [lp, ft]
  include: ["(LP+vat)+FT", "(LP+vat)+(FT+augmix)", "(LP+vat)+(FT+randaug)", "WiSE(LP+FT)"]
  seeds: [0, 1, 2]
search: {widen: 0}
lp: {epochs: 100, init: random, lr: [0.003, 0.01, 0.03, 0.1, 1]}
ft: {epochs: 5, lr: [1e-4, 1e-3, 3e-3, 1e-2, 3e-2], batchnorm: [train, frozen]}
resources: {cpu: 1}
