# adaptsweep run sweeps/pacs.yaml --set data.root=/path/to/data
#
# One folder of photographs, no test split, and three real shifts. The data are class folders of
# PACS at 96 px (Li et al. 2017: all 1,670 photographs, and 420 images of each other domain) and
# 400 images of DTD (Cimpoi et al. 2014).
#
# It tests the paper's claims, so it states the paper's settings where the defaults differ.
name: pacs
backbone: {name: resnet18.a1_in1k, interpolation: bilinear}
image_size: 96
data:
  root: data
  train: pacs/photo
  validation: 0.15
  ood: [pacs/art_painting, pacs/cartoon, pacs/sketch]
  group_copies: false
  corruptions: {limit: 70}
  anomalies: [textures]
objectives: [id_accuracy, ood_accuracy, mca, rms_corrupted, anomaly_auroc]
margins: {mca: 0.01, rms_corrupted: 0.01, anomaly_auroc: 0.01}
grid:
  protocols: [LP, FT, LP+FT]
  augmentations: [augmix, randaug]
  insertion: [lp, ft]
  include: ["(LP+vat)+(FT+randaug)", "WiSE(LP+FT)"]
  seeds: [0, 1, 2]
search: {widen: 0}
lp: {epochs: 100, init: random, lr: [0.003, 0.01, 0.1, 1]}
ft: {epochs: 5, lr: [1e-4, 1e-3, 1e-2, 3e-2], batchnorm: [train, frozen]}
resources: {cpu: 1}
