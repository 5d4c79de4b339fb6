# The baseline with bilinear upsampling.
stages:
  - {task: matching, steps: 700, learning_rate: 0.006, upsampling: bilinear}
