kernels = ['backpropagation', 'coding']
headers = ['layers', 'pairs']
