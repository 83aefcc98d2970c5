kernels = ['epoch', 'rearrange', 'recurrence']
headers = [
  'activations', 'cells', 'dense', 'embedding', 'learning', 'losses', 'objective',
  'packs', 'passes', 'pooling', 'prediction', 'team', 'unroll',
]
