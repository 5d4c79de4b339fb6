# The baseline with the gap loss.
stages:
  - {task: matching, steps: 700, learning_rate: 0.006, descriptor_loss: gap}
