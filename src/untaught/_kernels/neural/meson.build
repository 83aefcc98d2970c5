kernels = ['epoch', 'rearrange', 'recurrence']
headers = [
  'activations', 'cells', 'dense', 'learning', 'losses', 'objective', 'packs',
  'passes', 'prediction', 'team', 'unroll',
]
