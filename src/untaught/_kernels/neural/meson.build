kernels = ['epoch', 'rearrange', 'recurrence', 'standardize']
headers = [
  'activations', 'cells', 'dense', 'learning', 'losses', 'objective', 'packs',
  'passes', 'prediction', 'team', 'units', 'unroll',
]
