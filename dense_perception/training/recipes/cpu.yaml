# Training from scratch, in about two hours on two cores. It needs no data.
stages:
  - task: matching
    steps: 9500
  - task: superpixels
    steps: 1200
    size: [128, 128]
    learning_rate: 0.02
    decay: 0.8
    reuse: 6
