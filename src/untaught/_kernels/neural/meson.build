kernels = ['epoch', 'recurrence', 'standardize']
headers = ['activations', 'cells', 'dense', 'losses', 'objective', 'packs', 'unroll']
