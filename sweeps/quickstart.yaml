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
  protocols: [LP, LP+Last, FT, LP+FT, LP+(FT+randaug)]
  seeds: [0]
ft: {epochs: 3, lr: 3e-3, batchnorm: frozen}  # One rate, for speed. A list would be searched.
last: {epochs: 3, lr: 3e-4, batchnorm: frozen}
augmentations:
  randaug: {magnitude: 5}
