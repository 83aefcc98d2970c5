kernels = ['epoch', 'rearrange', 'recurrence', 'standardize']
headers = ['activations', 'alarm', 'cells', 'crew', 'dense', 'losses', 'objective', 'packs',
           'units', 'unroll']
