# python -m benchmarks.thin_elpv /path/to/elpv/labels.csv /path/to/data/thinned.csv
# adaptsweep run sweeps/elpv-thinned.yaml --set data.root=/path/to/data
#
# A shortcut in the training images, and DFR against it. The data are the 2,624 solar cells of ELPV
# (Buerhop-Lutz et al. 2018; Deitsch et al. 2019, 2021) at 96 px. A cell is defective if its
# published probability of a defect is at least 2/3.
name: elpv-thinned
backbone:
  - {name: resnet18.a1_in1k, label: resnet18, image_size: 96}
  - {name: vit_small_patch14_dinov2.lvd142m, label: dinov2, image_size: 112}
data:
  root: data
  train: {path: thinned.csv, split: train, columns: {subgroup: type}}
  validation: {path: thinned.csv, split: validation, columns: {subgroup: type}}
  test: {path: thinned.csv, split: test, columns: {subgroup: type}}
  corruptions: null
objectives: [worst_group_accuracy, id_accuracy]
grid:
  protocols: [LP, LP+DFR]
  seeds: [0, 1, 2]
resources: {cpu: 1}
lp: {solver: sgd}
ensembles: false
