# adaptsweep run sweeps/pacs-anomalies.yaml --set data.root=/path/to/data
#
# The five anomaly scores of a probe, against test photographs and against shifted images. The data
# are those of pacs.yaml, and vehicles and chairs of Caltech-101 (Fei-Fei, Fergus and Perona 2004).
name: pacs-anomalies
backbone:
  - {name: resnet18.a1_in1k, label: resnet18, image_size: 96}
  - {name: vit_small_patch14_dinov2.lvd142m, label: dinov2, image_size: 112}
data:
  root: data
  train: pacs/photo
  validation: 0.15
  ood: [pacs/art_painting, pacs/cartoon, pacs/sketch]
  corruptions: null
  anomalies:
    - textures
    - {path: caltech101, name: objects, exclude: [dalmatian, ibis, pigeon, wild_cat]}
grid:
  protocols: [LP]
  seeds: [0]
depth: {limit: 400}
resources: {cpu: 1}
lp: {solver: sgd}
ensembles: false
