# The shipped weights: those of release 0.4, with an interval head and a new superpixel head. Pass those as --weights,
# and as --data the directory that contains textures.
seed: 103
materials: textures
widths: {interval: 16}
stages:
  - task: interval
    steps: 2500
    batch: 3
    size: [192, 384]
    learning_rate: 0.01
    decay: 0.7
    reuse: 15
  - task: superpixels
    steps: 1200
    afresh: true
    size: [128, 128]
    learning_rate: 0.02
    decay: 0.8
    reuse: 6
