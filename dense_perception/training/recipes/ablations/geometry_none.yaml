# For adapt, on the weights of the baseline. The four geometry recipes differ only in the epipolar loss.
seed: 200
textures: 96
stages:
  - {task: adaptation, steps: 400, learning_rate: 0.002, weight_decay: 0, geometry: none}
