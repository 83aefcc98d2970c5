kernels = ['epoch', 'rearrange', 'recurrence', 'standardize']
headers = ['activations', 'alarm', 'cells', 'dense', 'losses', 'objective', 'packs', 'units',
           'unroll']
