# The default of `adapt`. `minutes` sets the schedule length at any speed; `steps` is only an upper limit.
seed: 200
textures: 96
stages:
  - task: adaptation
    steps: 100000
    minutes: 12
    learning_rate: 0.0005
    decay: 0.8
    weight_decay: 0
