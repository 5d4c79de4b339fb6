# The baseline with a different seed, to measure the run-to-run variation.
seed: 1
stages:
  - {task: matching, steps: 700, learning_rate: 0.006}
