# Training from scratch, with the thresholded hinge and learned upsampling. Each ablation changes one setting.
stages:
  - {task: matching, steps: 700, learning_rate: 0.006}
