# Twenty minutes on one large GPU, starting from --weights shipped. Run it with --minutes 9 until it is finished.
# `minutes` sets the schedule length at any speed; `steps` is only an upper limit.
# --data is the directory that contains textures.
seed: 103
textures: 800
materials: textures
stages:
  - task: matching
    steps: 100000
    minutes: 19
    batch: 12
    size: [320, 512]
    passes: [1, 2, 2, 2, 2]
    learning_rate: 0.0025
    decay: 0.8
    reuse: 6
  - task: superpixels
    steps: 500
    afresh: true
    size: [128, 128]
    learning_rate: 0.02
    decay: 0.8
    reuse: 6
