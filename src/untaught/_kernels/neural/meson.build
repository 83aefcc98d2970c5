kernels = ['epoch', 'rearrange', 'recurrence', 'standardize']
headers = [
  'activations', 'alarm', 'cells', 'crew', 'dense', 'learning', 'losses', 'objective', 'packs',
  'passes', 'prediction', 'units', 'unroll',
]
