# adaptsweep run sweeps/quickstart.yaml
#
# A first sweep that needs no data of yours: a pretrained ResNet-18 learns scikit-learn's
# handwritten digits, and is tested on printed ones too.
name: quickstart
backbone: resnet18.a1_in1k
image_size: 32
data:
  train: {dataset: digits, limit: 1000}
  ood: [{dataset: printed_digits}]
  corruptions: {samples: 300}
  anomalies: [{dataset: blobs, limit: 200}, {dataset: gaussian, limit: 200}]
grid:
  protocols: [LP, FT, LP+FT]
  augmentations: [randaug]
  insertion: [lp, ft]
  include: [FT+mixup, "(LP+vat)+FT", "(LP+vat)+(FT+randaug)"]
  seeds: [0, 1]
race: true
lp: {epochs: 60, lr: [0.003, 0.03, 0.3], views: 5}
ft: {epochs: 3, lr: 3e-3, batchnorm: frozen}  # One rate, for speed. A list would be searched.
augmentations:
  randaug: {magnitude: 5}
