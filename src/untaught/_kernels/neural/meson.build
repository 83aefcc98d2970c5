kernels = ['epoch', 'standardize']
headers = ['activations', 'dense', 'objective']
