kernels = ['backpropagation', 'coding']
headers = ['layers', 'pairs', 'codes', 'parts']
