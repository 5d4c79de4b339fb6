# Grows --weights shipped to a network for a GPU. --data is the directory that contains textures.
seed: 103
textures: 800
materials: textures
widths:
  stem: 32
  context: 96
  descriptor: 64
  detail: 16
  hidden: 96
  branch: 128
  guide: 48
  head: 32
  encoder_block: 96
  coarse_block: 64
  interval: 32
stages:
  - task: matching
    steps: 20000
    batch: 12
    size: [320, 512]
    passes: [1, 2, 2, 2, 2]
    learning_rate: 0.002
    decay: 0.8
    reuse: 6
  - task: superpixels
    steps: 500
    afresh: true
    size: [128, 128]
    learning_rate: 0.02
    decay: 0.8
    reuse: 6
